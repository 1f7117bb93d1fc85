"""The weight files and their index."""

from collections.abc import Iterator

from vllm_preflight.plugin import (
    Checkpoint,
    Config,
    Mend,
    Model,
    Precision,
    Problem,
    Release,
    error,
    rule,
    unloaded,
    warning,
)
from vllm_preflight_checks.files import is_adapter, trainer_files
from vllm_preflight_checks.words import either, plural, some


@rule("files.no-weights", signatures=["Cannot find any model weights"])
def no_weights(model: Model, checkpoint: Checkpoint) -> Iterator[Problem]:
    """The folder has no weight file of the kind that the load format looks for.

    Predicts: `Cannot find any model weights with ...`

    Fix: download the weights, or leave out `--load-format`.
    """
    has_config = model.has("config.json") or model.has("params.json")
    if not has_config or is_adapter(model) or trainer_files(model):
        return
    if checkpoint.present or checkpoint.files:
        return
    others = [
        name
        for name in sorted(model.names)
        if name.endswith((".safetensors", ".gguf", ".pth", ".onnx", ".h5", ".msgpack"))
    ]
    fix = "Download the weights into this folder."
    if others and checkpoint.load_format != "auto":
        fix = "Leave out --load-format."
    elif others:
        fix = f"vLLM does not load {others[0]} from a folder: get the model's safetensors files."
    message = f"{model.name} has no weights: nothing matches {either(checkpoint.patterns)}."
    yield error(
        message, fix, predicts="Cannot find any model weights", mends=[Mend({"load_format": None})]
    )


@rule("files.index", signatures=["JSONDecodeError.*:filter_duplicate_safetensors_files"])
def index(model: Model, checkpoint: Checkpoint) -> Iterator[Problem]:
    """The safetensors index cannot be parsed, or lists none of the files that are there.

    Predicts: `JSONDecodeError`, `Cannot find any model weights with ...`

    Fix: restore the index, or delete it: vLLM then loads every safetensors file.
    """
    name, damage = checkpoint.index_name, checkpoint.index_damage
    if not checkpoint.present:
        return
    if damage and not (damage.pointer and checkpoint.pointers_expected):
        yield error(f"{name} {damage.what}.", damage.fix, where=model.path(name))
    elif not checkpoint.files:
        message = (
            f"{name} lists {some(checkpoint.missing, 2)}, "
            f"but the folder holds {some(checkpoint.present, 2)}."
        )
        yield error(
            message,
            "The index is left from another save: delete it.",
            predicts="Cannot find any model weights",
            where=model.path(name),
        )


@rule(
    "files.shard",
    signatures=[
        "Error while deserializing header",
        "PytorchStreamReader failed",
        "invalid load key",
    ],
)
def damaged_shard(model: Model, checkpoint: Checkpoint) -> Iterator[Problem]:
    """A weight file is cut short, empty, a Git LFS pointer, or otherwise not what its name says.

    Predicts: `Error while deserializing header: incomplete metadata, file not fully covered`

    Fix: download the file again, or run `git lfs pull`.
    """
    by_damage: dict[str, list[str]] = {}
    for name, damage in checkpoint.damaged.items():
        if not (damage.pointer and checkpoint.pointers_expected):
            by_damage.setdefault(damage.what, []).append(name)
    for first, *rest in by_damage.values():
        damage = checkpoint.damaged[first]
        more = (
            f" So {'is' if len(rest) == 1 else 'are'} {plural(len(rest), 'other')}." if rest else ""
        )
        yield error(
            f"{first} {damage.what}.{more}",
            damage.fix,
            predicts=damage.predicts,
            where=model.path(first),
        )


@rule(
    "files.missing-shard",
    signatures=[
        "Weight files referenced in index but missing",
        r"No such file or directory: \S+-of-\d+\.safetensors",
    ],
)
def missing_shard(
    model: Model, checkpoint: Checkpoint, config: Config, precision: Precision, vllm: Release
) -> Iterator[Problem]:
    """A shard that the index lists, or that the numbering implies, is not in the folder.

    Predicts: `Weight files referenced in index but missing`, `Following weights were not
    initialized`

    Fix: finish the download or the copy.
    """
    absent = [name for name in checkpoint.missing if model.lacks(name)]
    if not absent or not checkpoint.files:
        return
    message = f"{some(absent)} {'is' if len(absent) == 1 else 'are'} missing."
    fix, where = "Finish the download, or copy the rest of the model.", model.path(absent[0])
    if checkpoint.index is not None and vllm >= "0.26.0":
        yield error(
            message, fix, predicts="Weight files referenced in index but missing", where=where
        )
        return
    lost = [name for name, file in (checkpoint.index or {}).items() if file in absent]
    spare = ("mtp", "nextn", f"layers.{config.text.number('num_hidden_layers')}.")
    if lost and all(any(word in name for word in spare) for name in lost):
        yield warning(f"{message} Only speculative decoding needs what is there.", fix, where=where)
    else:
        noticed = not precision.method and (
            vllm < "0.21.0" or not lost or any("norm" in name for name in lost)
        )
        yield unloaded(
            message,
            fix,
            noticed=noticed,
            predicts="Following weights were not initialized from checkpoint",
            where=where,
        )


@rule("files.stray-shard")
def stray_shard(model: Model, checkpoint: Checkpoint) -> Iterator[Problem]:
    """The folder holds the weights of two saves.

    Predicts: nothing; vLLM serves whichever copy it reads last, or the one that the index names.

    Fix: move the files of the older save out of the folder.
    """
    fix = "Move the files of the older save out of the folder."
    if checkpoint.index is not None:
        if (
            "model.safetensors" in checkpoint.present
            and checkpoint.files
            and "model.safetensors" not in checkpoint.files
        ):
            yield warning(
                "model.safetensors is ignored, because the index lists other files.",
                fix,
                where=model.path("model.safetensors"),
            )
        return
    seen: dict[str, str] = {}
    for file, header in checkpoint.headers.items():
        if isinstance(header, dict):
            if twice := header.keys() & seen.keys():
                yield warning(
                    f"{seen[min(twice)]} and {file} both hold {plural(len(twice), 'tensor')}, "
                    "and vLLM loads both.",
                    fix,
                    where=model.path(file),
                )
                return
            seen |= dict.fromkeys(header, file)
