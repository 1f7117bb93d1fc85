"""A folder that stands for a model on the hub: its small files, and shards with no data."""

import os
import re
from collections.abc import Iterator

from vllm_preflight.errors import Unknown
from vllm_preflight.model.index import Index
from vllm_preflight.model.model import Model
from vllm_preflight.model.store import leads_outside

LARGEST_SMALL_FILE = 128 << 20
SMALL = re.compile(r".*\.(json|txt|model(\.v\d+)?|jinja|tiktoken|py|bpe|spm|codes)")
PICKLED = (".bin", ".pt", ".pth")


def write_skeleton(model: Model, folder: str) -> None:
    try:
        for name in {*model.names, *filter(model.has, nested_names(model))}:
            if is_needed(name):
                copy(model, name, os.path.join(folder, name))
    except OSError as error:
        raise Unknown(f"the model's small files could not be fetched: {error}") from None


def nested_names(model: Model) -> Iterator[str]:
    """The files in subfolders that vLLM may open: those of modules, and shards."""
    for module in model.modules():
        if path := module.get("path"):
            yield from (f"{path}/config.json", f"{path}/model.safetensors")
    if isinstance(index := model.index("model.safetensors.index.json"), Index):
        yield from index.files


def is_needed(name: str) -> bool:
    if leads_outside(name) or "\0" in name:
        return False  # it would be written outside the folder, or not at all
    return bool(SMALL.fullmatch(name)) or name.endswith((".safetensors", *PICKLED))


def copy(model: Model, name: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if cached := model.store.local_path(name):
        os.symlink(os.path.abspath(cached), path)
        return
    with open(path, "wb") as copied:
        if name.endswith(PICKLED):
            return
        with model.store.open(name) as (file, size):
            if name.endswith(".safetensors"):
                copied.write(length := file.read(8))
                copied.write(file.read(min(int.from_bytes(length, "little"), LARGEST_SMALL_FILE)))
                copied.truncate(size)
            elif size > LARGEST_SMALL_FILE:
                raise OSError(f"{name} is too large")
            else:
                copied.write(file.read(size))
