"""Tensors that the model needs and the checkpoint lacks, and the other way round."""

import re
from collections.abc import Iterator
from functools import lru_cache

from vllm_preflight.plugin import (
    Config,
    Precision,
    Problem,
    Release,
    Serving,
    Weights,
    error,
    rule,
    warning,
)
from vllm_preflight_checks import layers
from vllm_preflight_checks.loading import is_norm, never_loaded
from vllm_preflight_checks.words import plural, some

RESAVE = "Save the model again from its source, and check that the copy is complete."
# What training leaves in tensor names, and what to do about it.
LEFTOVERS = (
    (
        r"(^|\.)(lora_(A|B|embedding_[AB]|magnitude_vector)|base_layer)(\.|$)",
        "a LoRA adapter that was not merged",
        "Call `merge_and_unload()` before `save_pretrained`.",
    ),
    (
        r"^base_model\.model\.",
        "PEFT's wrapper",
        "Call `merge_and_unload()` before `save_pretrained`.",
    ),
    (
        r"(^|\.)_orig_mod\.",
        "torch.compile",
        "Save `model._orig_mod`, or strip `_orig_mod.` from the names.",
    ),
    (
        r"(^|\.)_(fsdp|checkpoint)_wrapped_module\.",
        "FSDP's wrapper",
        "Save the unwrapped model, or strip the wrapper from the names.",
    ),
    (
        r"^module\.",
        "DistributedDataParallel",
        "Save `model.module`, or strip `module.` from the names.",
    ),
    (r"^pretrained_model\.", "TRL's value-head wrapper", "Save `model.pretrained_model`."),
)
QUANTIZED = re.compile(r"\.(qweight|weight_packed|weight_scale_inv|weight_scale|weight\.absmax)$")
EMBEDDING = re.compile(r"embed|wte")


@lru_cache(maxsize=2)
def leftover(weights: Weights) -> tuple[str, str, str] | None:
    for pattern, origin, fix in LEFTOVERS:
        if name := next(filter(re.compile(pattern).search, weights.kinds), None):
            return name, origin, fix
    return None


def no_module(name: str, serving: Serving) -> str:
    return f"There is no module or parameter named {name.partition('.')[0]!r} in {serving.architecture}"


@rule("weights.training-leftovers")
def training_leftovers(weights: Weights, config: Config, serving: Serving) -> Iterator[Problem]:
    """Tensor names carry a trainer's wrapper (`_orig_mod.`, `module.`, `base_model.model.`) or unmerged LoRA.

    Predicts: `There is no module or parameter named '_orig_mod' in Qwen2ForCausalLM`

    Fix: unwrap or merge the model, and save it again.
    """
    if found := leftover(weights):
        name, origin, fix = found
        # Some families are published with LoRA layers of their own, and say so in the config.
        by_design = "LoRA" in origin and any(
            "lora" in key and "lora_rank" not in key[1:] for key in config.stated
        )
        if not by_design:
            yield error(
                f"The checkpoint has tensors from {origin}, such as {name}.",
                fix,
                predicts=no_module(name, serving),
            )


@rule("weights.unexpected")
def unexpected(
    weights: Weights, serving: Serving, vllm: Release, config: Config
) -> Iterator[Problem]:
    """The checkpoint has tensors under a name that the architecture has no module for.

    A value head from RL training, a classifier's `score`, a vision tower, or the bare layers of an
    embedding checkpoint are the usual cases.

    Predicts: `There is no module or parameter named 'v_head' in Qwen2ForCausalLM`

    Fix: drop the tensors, or serve the model as what it is.
    """
    if serving.runner != "generate" or leftover(weights):
        return
    roots = {
        name.partition(".")[0]: name
        for name in reversed(weights.kinds)
        if not name.endswith((".bias", "inv_freq"))
    }
    if "backend" in serving.traits:
        foreign = {"v_head", "value_head", "score"} | (
            set()
            if "multimodal" in serving.traits
            else {"visual", "vision_tower", "language_model"}
        )
        strange = sorted(foreign & roots.keys())
    else:
        known = vllm.lookup("tensor_roots", serving.architecture)
        strange = sorted(roots.keys() - set(known.split())) if known else []
    if not strange:
        return
    fix = "Drop these tensors from the checkpoint, or correct `architectures` in config.json."
    if "layers" in strange:
        fix = "The names lack `model.`, as in an embedding checkpoint: add --runner pooling."
    elif "score" in strange:
        fix = "This is a classifier's head: add --runner pooling --convert classify, or drop the tensor."
    message = f"{serving.architecture} has no module for the tensors under {some(strange)}, such as {roots[strange[0]]}."
    yield error(message, fix, predicts=no_module(strange[0], serving))


@rule("weights.layer-count")
def layer_count(
    config: Config, weights: Weights, serving: Serving, precision: Precision, vllm: Release
) -> Iterator[Problem]:
    """The config's `num_hidden_layers` and the checkpoint disagree.

    Predicts: `Following weights were not initialized from checkpoint: {'model.layers.28...`

    Fix: set `num_hidden_layers` to what the checkpoint holds, or restore the layers.
    """
    decoder, depth = weights.decoder, config.text.number("num_hidden_layers")
    if not decoder or not depth or leftover(weights) or config.text.get("block_configs"):
        return
    held, where = len(decoder.layers), config.text.where("num_hidden_layers")
    fix = f"Set num_hidden_layers to {held} if the model was pruned or grown; otherwise restore the checkpoint."
    absent = [number for number in range(min(depth, held + 1000)) if number not in decoder.layers]
    if absent:
        message = f"The config has {depth:,} layers, and the checkpoint lacks {'layer' if len(absent) == 1 else 'layers'} {some(absent)}."
        names = [
            f"{decoder.prefix}.{absent[0]}.{name}"
            for name in sorted(next(iter(decoder.layers.values())))
        ]
        # Some families run the same few layers several times, and count each pass.
        repeats = any(
            value == held and key != "max_window_layers" and "layer" in key
            for key, value in config.text.numbers()
        ) or config.text.get("num_loops")
        yield (
            warning(message, fix, where=where)
            if repeats
            else never_loaded(message, fix, names, serving, precision, vllm, where)
        )
    elif held > depth and not any(
        value and re.search("nextn|mtp", key) for key, value in config.numbers()
    ):
        message = f"The config has {depth} layers, and the checkpoint has {held}."
        same_kind = decoder.layers[max(decoder.layers)] in [decoder.layers[n] for n in range(depth)]
        refuses = (
            same_kind
            and "refuses_extra_layers" in serving.traits
            or same_kind
            and "backend" in serving.traits
        )
        yield (error if refuses else warning)(
            message, fix, predicts=f"KeyError: 'layers.{depth}.input_layernorm.weight'", where=where
        )


@rule("weights.missing")
def missing(
    config: Config, weights: Weights, serving: Serving, precision: Precision, vllm: Release
) -> Iterator[Problem]:
    """A layer lacks a tensor that the layers like it have, or the embeddings or final norm are gone.

    vLLM notices a missing norm. From 0.21.0, and in any quantized model, it does not notice a
    missing linear weight: the server starts and serves garbage.

    Predicts: `Following weights were not initialized from checkpoint: {'model.layers.5.mlp.down_proj.weight'}`

    Fix: save the model again from its source.
    """
    if not weights.decoder or leftover(weights):
        return
    if names := [*layers.gaps(weights, config), *outer_gaps(weights, config)]:
        message = (
            f"The checkpoint lacks {some(names)}."
            if len(names) < 4
            else f"The checkpoint lacks {plural(len(names), 'tensor')}: {some(names, 2)}."
        )
        yield never_loaded(message, RESAVE, names, serving, precision, vllm)


def outer_gaps(weights: Weights, config: Config) -> Iterator[str]:
    if not weights.decoder or not any(
        "input_layernorm.weight" in names for names in weights.decoder.layers.values()
    ):
        return
    home = weights.decoder.prefix.removesuffix(weights.decoder.prefix.rpartition(".")[2])
    beside = [name for name in weights.kinds_outside_decoder if name.startswith(home)]
    if not any(map(is_norm, beside)):
        yield f"{home}norm.weight"
    has_tied_head = config.tied is not False and any("lm_head" in name for name in weights.loose)
    if not any(map(EMBEDDING.search, weights.text_loose + beside)) and not has_tied_head:
        yield f"{home}embed_tokens.weight"


@rule("weights.quantized-without-config")
def quantized_without_config(
    weights: Weights, config: Config, precision: Precision, serving: Serving
) -> Iterator[Problem]:
    """The tensors are quantized and the config does not say so, or the other way round.

    Predicts: `KeyError: 'layers.0.mlp.down_proj.qweight'`

    Fix: restore `quantization_config` from the quantized model, or remove it from a plain one.
    """
    packed = next(filter(QUANTIZED.search, weights.kinds), None)
    if packed and not precision.method and not config.quantization:
        fix = "Restore quantization_config in config.json from the model's source."
        yield error(
            f"The tensors are quantized, such as {packed}, and the config has no quantization_config.",
            fix,
            predicts=f"KeyError: {packed!r}",
        )
    elif (
        precision.stored in ("awq", "gptq")
        and weights.decoder
        and not any(name.endswith("qweight") for name in weights.kinds)
    ):
        fix = "Remove quantization_config: the model was probably saved after it had been dequantized."
        yield error(
            f"The config says {precision.stored}, and no tensor is quantized.",
            fix,
            where=config.where("quantization_config"),
        )
