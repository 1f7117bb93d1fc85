"""Everything in a model that tensor parallelism must divide, and the sizes that divide it all."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from vllm_preflight.plugin import (
    Config,
    Launch,
    Precision,
    Problem,
    Release,
    Serving,
    Target,
    error,
    warning,
)
from vllm_preflight_checks.words import either

VOCABULARY_PADDING = 64
LARGEST = 64
BLOCK_ERROR = (
    "Weight partition size = {part} is not divisible by weight quantization block_n = {unit}."
)
GROUP_ERROR = "The input size is not aligned with the quantized weight shape."


class Split(NamedTuple):
    check: str
    passes: Callable[[int], bool]
    message: Callable[[int], str]
    predicts: Callable[[int], str]
    where: str
    way_out: str = ""
    certain: bool = True


def even(check: str, size: int, what: str, where: str, way_out: str = "", times: int = 1) -> Split:
    return Split(
        check,
        lambda tp: size % (tp * times) == 0,
        lambda tp: f"{what} cannot be split over {tp * times} devices.",
        lambda tp: f"AssertionError: {size} is not divisible by {tp * times}",
        where,
        way_out,
    )


def aligned(
    size: int,
    unit: int,
    what: str,
    where: str,
    predicts: str,
    way_out: str = "",
    times: int = 1,
) -> Split:
    return Split(
        "alignment",
        lambda tp: (
            size % (tp * times) != 0 or (tp * times == 1 or size // (tp * times) % unit == 0)
        ),
        lambda tp: (
            f"{what} of {size:,} leaves {size // (tp * times):,} on each of {tp * times} devices, "
            f"which is no multiple of the quantization's {unit}."
        ),
        lambda tp: predicts.format(part=size // (tp * times), unit=unit),
        where,
        way_out,
    )


def attention(config: Config, traits: frozenset[str]) -> list[Split]:
    text, found = config.text, []
    if heads := text.number("num_attention_heads"):
        split = even(
            "attention-heads", heads, f"{heads} attention heads", text.where("num_attention_heads")
        )
        found.append(
            split._replace(
                predicts=lambda tp: (
                    f"Total number of attention heads ({heads}) must be divisible by tensor "
                    f"parallel size ({tp})."
                )
            )
        )
    kv = text.number("num_key_value_heads")
    if kv and kv != heads and "splits_kv" in traits and not text.get("kv_lora_rank"):
        split = even("key-value-heads", kv, "", text.where("num_key_value_heads"))
        found.append(
            split._replace(
                passes=lambda tp: max(kv, tp) % min(kv, tp) == 0,
                message=lambda tp: (
                    f"{kv} key-value heads can be neither split nor copied evenly over {tp} "
                    "devices."
                ),
                predicts=lambda tp: (
                    f"AssertionError: {max(kv, tp)} is not divisible by {min(kv, tp)}"
                ),
            )
        )
    if "hybrid" in traits:
        keys = [
            key
            for key in (
                "linear_num_key_heads",
                "linear_num_value_heads",
                "mamba_num_heads",
                "mamba_n_heads",
            )
            if text.number(key)
        ]
        found += [
            even(
                "key-value-heads",
                text.need(key),
                f"{text.need(key)} linear-attention heads",
                text.where(key),
            )
            for key in keys[:1]
        ]
    return found


def vocabulary(config: Config, launch: Launch, traits: frozenset[str]) -> list[Split]:
    size = config.text.number("vocab_size")
    # LoRA adds rows and pads further, by rules that differ between releases.
    if not size or "splits_vocabulary" not in traits or launch.get("enable_lora"):
        return []
    padded = size + -size % VOCABULARY_PADDING
    what = f"The vocabulary of {size:,}" + (f", padded to {padded:,}," if padded != size else "")
    found = [even("vocabulary", padded, what, config.text.where("vocab_size"))]
    # BERT's token types are an embedding too.
    if config.text.number("type_vocab_size") and "backend" not in traits:
        found.append(
            even(
                "vocabulary",
                VOCABULARY_PADDING,
                "The token types, padded to 64,",
                config.text.where("type_vocab_size"),
            )
        )
    return found


def widths(
    config: Config, launch: Launch, traits: frozenset[str]
) -> list[tuple[str, int, str, int]]:
    """The feed-forward blocks that are split: what, its width and key, and the replicas."""
    text = config.text
    if "splits_mlp" not in traits:
        return []
    if not config.experts or config.experts == 1:
        width = text.number("intermediate_size")
        adjusted = text.get("block_auto_adjust_ff_dim") or text.get("block_configs")
        return [("The MLP width", width, "intermediate_size", 1)] if width and not adjusted else []
    found = []
    if (
        text.number("first_k_dense_replace")
        and text.number("moe_intermediate_size")
        and (dense := text.number("intermediate_size"))
    ):
        found.append(("The MLP width", dense, "intermediate_size", 1))
    key = "moe_intermediate_size" if "moe_intermediate_size" in text.stated else "intermediate_size"
    other_names = any(
        "expert" in name and "size" in name and "shared" not in name for name in text.stated
    )
    if (width := text.number(key)) and not launch.get("enable_expert_parallel") and not other_names:
        found.append(("The experts' width", width, key, launch.data_parallel))
    return found


def feed_forward(config: Config, launch: Launch, traits: frozenset[str]) -> list[Split]:
    return [
        even(
            "mlp-width", width, f"{what} of {width:,}", config.text.where(key), way_out(what), times
        )
        for what, width, key, times in widths(config, launch, traits)
    ]


def way_out(what: str) -> str:
    return (
        "--enable-expert-parallel, which gives each device whole experts"
        if "experts" in what
        else ""
    )


def quantized(
    config: Config, launch: Launch, traits: frozenset[str], precision: Precision, vllm: Release
) -> Iterator[Split]:
    settings = config.quantization
    group, block = settings.get("group_size"), settings.get("weight_block_size")
    exempt = str(
        [settings.get(key) for key in ("modules_to_not_convert", "ignored_layers", "dynamic")]
    )
    if re.search(r"(down|up)_proj|mlp'", exempt):
        return
    for what, width, key, times in widths(config, launch, traits):
        experts, where = "experts" in what, config.text.where(key)
        if (
            precision.stored == "fp8"
            and isinstance(block, list)
            and block
            and type(block[0]) is int
            and block[0] > 0
        ):
            # From 0.29.0 vLLM cuts an expert's blocks finer when they do not fit.
            if not (experts and vllm >= "0.29.0"):
                yield aligned(width, block[0], what, where, BLOCK_ERROR, way_out(what), times)
        elif (
            precision.stored in ("awq", "gptq")
            and type(group) is int
            and group > 0
            and not experts
            and width % group == 0
        ):
            # From 0.12.0 GPTQ may find another kernel, which builds such a layer without complaint.
            refused = (
                precision.stored == "awq"
                or vllm < "0.12.0"
                or (precision.method == "gptq" and not vllm.has("quantization", "auto_gptq"))
            )
            yield aligned(width, group, what, where, GROUP_ERROR)._replace(certain=refused)


def tower(config: Config, launch: Launch, traits: frozenset[str], vllm: Release) -> list[Split]:
    vision, can_copy = config.vision, "encoder_data_parallel" in traits
    if (
        not vision
        or "splits_tower" not in traits
        or (can_copy and launch.text("mm_encoder_tp_mode") == "data")
    ):
        return []
    if "optional_tower" in traits and not (
        launch.media_limit("image") or launch.media_limit("video")
    ):
        return []
    way = (
        "--mm-encoder-tp-mode data, which gives each device the whole tower"
        if can_copy and vllm >= "0.10.2"
        else ""
    )
    key = "num_heads" if vision.number("num_heads") else "num_attention_heads"
    heads, width = vision.number(key), vision.number("intermediate_size")
    found = (
        [
            even(
                "vision-heads",
                heads,
                f"The vision tower's {heads} attention heads",
                vision.where(key),
                way,
            )
        ]
        if heads
        else []
    )
    if width and "intermediate_size" in vision.stated:
        found.append(
            even(
                "vision-heads",
                width,
                f"The vision tower's MLP width of {width:,}",
                vision.where("intermediate_size"),
                way,
            )
        )
    return found


class Plan(NamedTuple):
    """The splits of one launch, and what is needed to offer other sizes."""

    splits: list[Split]
    launch: Launch
    target: Target
    can_pipeline: bool

    def problems(self, check: str) -> list[Problem]:
        tp = self.launch.tensor_parallel
        for split in self.splits:
            if split.check == check and not split.passes(tp):
                report = error if split.certain else warning
                return [
                    report(
                        split.message(tp),
                        self.fix(split),
                        predicts=split.predicts(tp),
                        where=split.where,
                    )
                ]
        return []

    def sizes(self, most: int) -> list[int]:
        return [
            size
            for size in range(1, min(most, LARGEST) + 1)
            if all(split.passes(size) for split in self.splits)
        ]

    def fix(self, failed: Split) -> str:
        tp, others = (
            self.launch.tensor_parallel,
            self.launch.pipeline_parallel * self.launch.data_parallel,
        )
        most = max(len(self.target.devices) // others, 1) if self.target.devices else max(tp, 8)
        sizes = self.sizes(most) or [1]
        fix = f"Use --tensor-parallel-size {either(sizes)}."
        factors = [size for size in sizes if tp % size == 0]
        if failed.way_out and all(
            split.passes(tp) or split.way_out == failed.way_out for split in self.splits
        ):
            return f"{fix} Or keep {tp}, and add {failed.way_out}."
        if factors and self.can_pipeline and others == 1 and tp <= most:
            return f"{fix} To use all {tp} devices: -tp {factors[-1]} -pp {tp // factors[-1]}."
        return fix


@lru_cache(maxsize=64)
def plan(
    config: Config,
    launch: Launch,
    serving: Serving | None,
    precision: Precision,
    target: Target,
    vllm: Release,
) -> Plan:
    traits = serving.traits if serving else frozenset()
    splits = [
        *attention(config, traits),
        *vocabulary(config, launch, traits),
        *feed_forward(config, launch, traits),
        *quantized(config, launch, traits, precision, vllm),
        *tower(config, launch, traits, vllm),
    ]
    return Plan(splits, launch, target, "pipeline" in traits)
