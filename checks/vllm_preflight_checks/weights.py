"""Tensors that the model needs and the checkpoint lacks, and the other way round."""

import re
from collections.abc import Iterator
from functools import lru_cache

from vllm_preflight.plugin import (
    Config,
    Launch,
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
from vllm_preflight_checks.loading import never_loaded
from vllm_preflight_checks.multimodal import takes_media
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
FOREIGN_HEADS = {"v_head", "value_head", "score"}
FOREIGN_PARTS = {"visual", "vision_tower", "language_model", "model"}
QUANTIZED = re.compile(r"\.(qweight|weight_packed|weight_scale_inv|weight_scale|weight\.absmax)$")


@lru_cache(maxsize=2)
def leftover(weights: Weights) -> tuple[str, str, str] | None:
    for pattern, origin, fix in LEFTOVERS:
        if name := next(filter(re.compile(pattern).search, weights.kinds), None):
            return name, origin, fix
    return None


@lru_cache(maxsize=2)
def first_under_each_root(weights: Weights) -> dict[str, str]:
    """By the name's first part; `model.language_model` and `model.model` count as roots."""
    found: dict[str, str] = {}
    for name in weights.kinds:
        root, second, *_ = [*name.split("."), ""]
        if not name.endswith((".bias", "inv_freq")):
            found.setdefault(
                f"model.{second}"
                if root == "model" and second in ("language_model", "model")
                else root,
                name,
            )
    return found


def no_module(name: str, serving: Serving) -> str:
    return (
        f"There is no module or parameter named {name.partition('.')[0]!r} in "
        f"{serving.architecture}"
    )


@rule(
    "weights.training-leftovers",
    signatures=[
        r"(?:no module or parameter named|KeyError:) "
        r"'[\w.]*(?:_orig_mod|base_model|base_layer|_fsdp_wrapped|lora_[AB])[\w.]*'",
        "has no attribute `(?:lora_[AB]|base_layer)`",
    ],
)
def training_leftovers(weights: Weights, config: Config, serving: Serving) -> Iterator[Problem]:
    """Tensor names carry a trainer's wrapper, such as `_orig_mod.`, or unmerged LoRA.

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


@rule(
    "weights.unexpected",
    signatures=["There is no module or parameter named", r"KeyError: '[\w.]+\.(?:weight|bias)'"],
)
def unexpected(weights: Weights, serving: Serving, vllm: Release) -> Iterator[Problem]:
    """The checkpoint has tensors under a name that the architecture has no module for.

    A value head from RL training, a classifier's `score`, a vision tower, or the bare layers of an
    embedding checkpoint are the usual cases.

    Predicts: `There is no module or parameter named 'v_head' in Qwen2ForCausalLM`

    Fix: drop the tensors, or serve the model as what it is.
    """
    if serving.runner != "generate" or leftover(weights):
        return
    roots = first_under_each_root(weights)
    known = (
        vllm.lookup("tensor_roots", serving.architecture)
        if "backend" not in serving.traits
        else None
    )
    strange = (
        sorted(root for root in roots if root.partition(".")[0] not in known.split())
        if known
        else []
    )
    if not strange and "refuses_foreign" in serving.traits:
        foreign = FOREIGN_HEADS | (set() if "multimodal" in serving.traits else FOREIGN_PARTS)
        foreign -= {"model"} if "backend" in serving.traits else set()  # it strips one itself
        strange = sorted(
            root for root in roots if root != "model" and root.removeprefix("model.") in foreign
        )
    if not strange:
        return
    fix = "Drop these tensors from the checkpoint, or correct `architectures` in config.json."
    if "layers" in strange:
        fix = "The names lack `model.`, as in an embedding checkpoint: add --runner pooling."
    elif "score" in strange:
        fix = (
            "This is a classifier's head: add --runner pooling --convert classify, "
            "or drop the tensor."
        )
    message = (
        f"{serving.architecture} has no module for the tensors under {some(strange)}, "
        f"such as {roots[strange[0]]}."
    )
    yield error(message, fix, predicts=no_module(strange[0], serving))


def counts_passes(config: Config, held: int) -> bool:
    """Some families run a layer several times, or count its halves, in `num_hidden_layers`."""
    numbers = [(key, value) for key, value in config.text.numbers() if key != "max_window_layers"]
    return any(
        re.search("loop|recurr|cycle", key) or (value == held and "layers" in key)
        for key, value in numbers
    )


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
    fix = (
        f"Set num_hidden_layers to {held} if the model was pruned or grown; "
        "otherwise restore the checkpoint."
    )
    if absent := [
        number for number in range(min(depth, held + 1000)) if number not in decoder.layers
    ]:
        if absent[0] < held:
            fix = RESAVE
        elif counts_passes(config, held):
            return
        message = (
            f"The config has {depth:,} layers, and the checkpoint lacks "
            f"{'layer' if len(absent) == 1 else 'layers'} {some(absent)}."
        )
        names = [
            f"{decoder.prefix}.{absent[0]}.{name}"
            for name in sorted(next(iter(decoder.layers.values())))
        ]
        yield never_loaded(message, fix, names, serving, precision, vllm, where)
    elif held > depth and not any(
        value and re.search("nextn|mtp", key) for key, value in config.numbers()
    ):
        same_kind = decoder.layers[max(decoder.layers)] in [decoder.layers[n] for n in range(depth)]
        report = error if same_kind and "refuses_extra_layers" in serving.traits else warning
        predicts = f"KeyError: 'layers.{depth}.input_layernorm.weight'"
        yield report(
            f"The config has {depth} layers, and the checkpoint has {held}.",
            fix,
            predicts=predicts,
            where=where,
        )


@rule("weights.missing", signatures=["weights were not initialized from"])
def missing(
    config: Config,
    weights: Weights,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    vllm: Release,
) -> Iterator[Problem]:
    """A layer lacks a tensor that its peers have, or embeddings, a norm or a tower are gone.

    vLLM notices a missing norm. From 0.21.0, and in any quantized model, it does not notice a
    missing linear weight: the server starts and serves garbage.

    Predicts: `Following weights were not initialized from checkpoint:
    {'model.layers.5.mlp.down_proj.weight'}`

    Fix: save the model again from its source.
    """
    if not weights.decoder or leftover(weights):
        return
    traits = serving.traits
    biased = "qkv_bias" in traits or (
        "splits_kv" in traits and config.text.stated.get("attention_bias") is True
    )
    names = layers.decoder_gaps(weights, config, biased) + layers.outer_gaps(
        weights, "splits_vocabulary" in traits and not serving.fallback
    )
    # A family with code of its own may take its tower from another repo.
    if (
        "multimodal" in traits
        and config.vision
        and not config.auto_map
        and takes_media(launch, config)
    ):
        names += layers.tower_gaps(weights)
    if names:
        listed = (
            some(names) if len(names) < 4 else f"{plural(len(names), 'tensor')}: {some(names, 2)}"
        )
        yield never_loaded(
            f"The checkpoint lacks {listed}.", RESAVE, names, serving, precision, vllm
        )


@rule(
    "weights.quantized-without-config",
    signatures=[
        r"(?:no module or parameter named|KeyError:) "
        r"'[\w.]+\.(?:qweight|qzeros|scales|g_idx|weight_scale\w*|weight_packed|input_scale)'"
    ],
)
def quantized_without_config(
    weights: Weights, config: Config, precision: Precision, serving: Serving, vllm: Release
) -> Iterator[Problem]:
    """The tensors are quantized and the config does not say so, or the other way round.

    Predicts: `KeyError: 'layers.0.mlp.down_proj.qweight'`

    Fix: restore `quantization_config` from the quantized model, or remove it from a plain one.
    """
    packed = next(filter(QUANTIZED.search, weights.kinds), None)
    if packed and not precision.method and not config.quantization:
        message = (
            f"The tensors are quantized, such as {packed}, "
            "and the config has no quantization_config."
        )
        yield error(
            message,
            "Restore it in config.json from the model's source.",
            predicts=f"KeyError: {packed!r}",
        )
    elif precision.stored in ("awq", "gptq") and weights.decoder and not packed:
        # Later releases see that no layer is quantized, and load them as they are.
        report = error if vllm < ("0.11.1" if precision.stored == "awq" else "0.10.2") else warning
        fix = (
            "Remove quantization_config: the model was probably saved after it had been "
            "dequantized."
        )
        yield report(
            f"The config says {precision.stored}, and no tensor is quantized.",
            fix,
            where=config.where("quantization_config"),
        )
