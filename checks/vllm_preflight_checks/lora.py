"""LoRA: the flags, the base model, and each adapter that is loaded at start-up."""

import json
import re
from collections.abc import Iterator
from typing import Any

from vllm_preflight.plugin import (
    Config,
    Launch,
    Mend,
    Model,
    Problem,
    Release,
    Serving,
    Shelf,
    error,
    rule,
    warning,
)
from vllm_preflight_checks.files import is_adapter
from vllm_preflight_checks.words import either

RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")


def named_paths(launch: Launch) -> Iterator[tuple[str, str | None]]:
    """Each `--lora-modules` entry, with its path if it has the right form."""
    listed = launch.get("lora_modules", [])
    for entry in listed if isinstance(listed, list) else ():
        described: Any = entry
        if isinstance(entry, str) and "=" in entry and "," not in entry:
            described = {"path": entry.partition("=")[2]}
        elif isinstance(entry, str):
            try:
                described = json.loads(entry)
            except ValueError:
                described = None
        if entry:
            path = described.get("path") if isinstance(described, dict) else None
            yield str(entry), path if isinstance(path, str) else None


def adapters(model: Model, launch: Launch, shelf: Shelf) -> list[Model]:
    if launch.interface == "hook" and is_adapter(model):
        return [model]
    return [
        shelf.open(path) for _, path in named_paths(launch) if path and launch.get("enable_lora")
    ]


def readable_settings(
    model: Model, launch: Launch, shelf: Shelf
) -> Iterator[tuple[Model, dict[str, Any]]]:
    for adapter in adapters(model, launch, shelf):
        if not adapter.absence and not adapter.damage("adapter_config.json"):
            yield adapter, adapter.settings("adapter_config.json")


@rule(
    "lora.flags",
    signatures=[
        r"max_lora_rank \(\d+\) must be one of",
        "argument --max-lora-rank: invalid choice: ",
        "max_cpu_loras.{0,20} must be >=",
        "Invalid (?:JSON )?format for --lora-modules",
    ],
)
def flags(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """The LoRA flags are malformed or incomplete.

    Predicts: `max_lora_rank (48) must be one of (8, 16, 32, 64, 128, 256, 320, 512).`

    Fix: write `--enable-lora --lora-modules name=PATH`, with a rank from the list.
    """
    for entry, path in named_paths(launch):
        if path is None:
            yield error(
                f"--lora-modules has {entry!r}, which is neither name=PATH nor JSON with a path.",
                "Write name=PATH.",
                predicts="Invalid format for --lora-modules",
            )
    if not launch.get("enable_lora"):
        if launch.get("lora_modules"):
            yield warning(
                "--lora-modules is given without --enable-lora, so no adapter can be served.",
                "Add --enable-lora.",
            )
        return
    rank, allowed = launch.count("max_lora_rank", 16), RANKS if vllm >= "0.8.0" else RANKS[:6]
    if vllm < "0.11.1" and rank not in allowed:
        yield error(
            f"--max-lora-rank cannot be {rank}.",
            f"Use {either(allowed)}.",
            predicts=f"max_lora_rank ({rank}) must be one of {allowed}.",
            mends=[Mend({"max_lora_rank": size}) for size in allowed if size > rank][:1],
        )
    if launch.count("max_cpu_loras", 1 << 30) < launch.count("max_loras"):
        yield error(
            "--max-cpu-loras is less than --max-loras.",
            "Raise it, or leave it out.",
            predicts="max_cpu_loras must be >= max_loras",
            mends=[Mend({"max_cpu_loras": None})],
        )


@rule("lora.unsupported", signatures=["does not support LoRA yet"])
def unsupported(launch: Launch, serving: Serving) -> Iterator[Problem]:
    """`--enable-lora` on an architecture that has no LoRA support in this vLLM.

    Predicts: `X does not support LoRA yet.`

    Fix: merge the adapter into the model, or use a release that supports it.
    """
    if launch.get("enable_lora") and "lora" not in serving.traits:
        fix = "Merge the adapter into the model and leave out --enable-lora, or try a newer vLLM."
        yield error(
            f"{serving.architecture} does not support LoRA in this vLLM.",
            fix,
            predicts=f"{serving.architecture} does not support LoRA yet.",
        )


@rule(
    "lora.files",
    signatures=[
        "No adapter found for",
        "doesn't contain tensors",
        r"No such file or directory: \S+adapter_config\.json",
    ],
)
def files(model: Model, launch: Launch, shelf: Shelf) -> Iterator[Problem]:
    """An adapter cannot be found, or its config or weights are missing or damaged.

    Predicts: `No adapter found for ...`

    Fix: give the folder that holds `adapter_config.json` and `adapter_model.safetensors`.
    """
    for adapter in adapters(model, launch, shelf):
        fix = "Give the folder that `save_pretrained` wrote for the adapter."
        if adapter.absence:
            report = error if adapter.absence.kind == "missing" else warning
            yield report(
                f"An adapter cannot be read. {adapter.absence.message}", adapter.absence.fix
            )
        elif damage := adapter.damage("adapter_config.json"):
            yield error(
                f"adapter_config.json {damage.what}.",
                damage.fix,
                where=adapter.path("adapter_config.json"),
            )
        elif adapter.lacks("adapter_config.json"):
            yield error(
                f"{adapter.name} has no adapter_config.json.",
                fix,
                predicts=f"No adapter found for {adapter.name}",
            )
        elif adapter.lacks(*WEIGHT_FILES):
            yield error(
                f"{adapter.name} has no adapter_model.safetensors.",
                fix,
                predicts=f"{adapter.name} doesn't contain tensors",
            )
        elif not isinstance(header := adapter.header(WEIGHT_FILES[0]), dict) and not (
            header.pointer and launch.interface == "hook"
        ):
            yield error(
                f"{WEIGHT_FILES[0]} {header.what}.",
                header.fix,
                predicts=header.predicts,
                where=adapter.path(WEIGHT_FILES[0]),
            )


@rule("lora.rank", signatures=[r"LoRA rank \d+ is greater than max_lora_rank"])
def rank(model: Model, launch: Launch, shelf: Shelf, vllm: Release) -> Iterator[Problem]:
    """An adapter's rank is above `--max-lora-rank`, which is 16 unless given.

    Predicts: `LoRA rank 64 is greater than max_lora_rank 16.`

    Fix: raise `--max-lora-rank`.
    """
    for adapter, settings in readable_settings(model, launch, shelf):
        pattern = settings.get("rank_pattern") if vllm >= "0.32.0" else None
        ranks = [settings.get("r"), *(pattern.values() if isinstance(pattern, dict) else ())]
        largest = max((r for r in ranks if type(r) is int), default=0)
        # An adapter's repo does not know the flags that it will be served with.
        most = launch.count("max_lora_rank", RANKS[-1] if launch.interface == "hook" else 16)
        if largest > most:
            enough = [size for size in RANKS if size >= largest]
            fix = (
                f"Add --max-lora-rank {enough[0]}."
                if enough
                else "No rank that high can be served: merge the adapter into the model."
            )
            predicts = f"LoRA rank {largest} is greater than max_lora_rank {most}."
            yield error(
                f"The adapter {adapter.name} has rank {largest}, and --max-lora-rank is {most}.",
                fix,
                predicts=predicts,
                mends=[Mend({"max_lora_rank": size}) for size in enough[:1]],
            )


@rule(
    "lora.features",
    signatures=[
        "does not yet support DoRA",
        "only supports modules_to_save being None",
        "Adapter bias (?:is not supported|cannot be used)",
    ],
)
def features(model: Model, launch: Launch, shelf: Shelf, vllm: Release) -> Iterator[Problem]:
    """An adapter uses DoRA, a bias, or `modules_to_save`, which vLLM does not load.

    Predicts: `vLLM does not yet support DoRA.`

    Fix: merge the adapter into the model, and serve that.
    """
    for adapter, settings in readable_settings(model, launch, shelf):
        saved = settings.get("modules_to_save")
        heads = ("classifier", "score") if vllm >= "0.31.0" else ()
        refused = {
            "DoRA": settings.get("use_dora"),
            "a bias": settings.get("bias", "none") != "none" and not launch.get("enable_lora_bias"),
            "modules_to_save": isinstance(saved, list) and any(name not in heads for name in saved),
        }
        for feature in filter(refused.__getitem__, refused):
            fix = "Merge it into the model with `merge_and_unload()`, and serve the result."
            predicts = "vLLM does not yet support DoRA." if feature == "DoRA" else None
            yield error(
                f"The adapter {adapter.name} uses {feature}, which vLLM does not load.",
                fix,
                predicts=predicts,
                where=adapter.path("adapter_config.json"),
            )


@rule("lora.base-model", signatures=["The size of tensor a .*:set_lora"])
def base_model(
    model: Model, launch: Launch, shelf: Shelf, config: Config | None = None
) -> Iterator[Problem]:
    """An adapter was trained on a model of another width.

    The base model's name is not compared: it is often a path on the trainer's machine.

    Predicts: `The size of tensor a (3584) must match the size of tensor b (4096)`

    Fix: serve the base model that `adapter_config.json` names.
    """
    hidden = config.text.number("hidden_size") if config else None
    for adapter, settings in readable_settings(model, launch, shelf) if hidden else ():
        header = adapter.header(WEIGHT_FILES[0])
        inputs = re.compile(
            r"^(?!.*(vis|audio)).*\.layers\.\d+\.(self_attn\.q|mlp\.up)_proj\.lora_A\.weight$"
        )
        widths = (
            {
                entry.shape[-1]
                for name, entry in header.items()
                if inputs.match(name) and entry.shape
            }
            if isinstance(header, dict)
            else set()
        )
        if widths and hidden not in widths:
            message = (
                f"The adapter {adapter.name} was trained on a model {min(widths):,} wide, "
                f"and this one is {hidden:,} wide."
            )
            report = error if min(widths) > (hidden or 0) else warning
            yield report(
                message, f"Serve it on its own base, {settings.get('base_model_name_or_path')}."
            )
