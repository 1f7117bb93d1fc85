"""A folder that stands for a model on the hub: its small files, and shards with no data."""

import os
import re

from vllm_preflight.errors import Unknown
from vllm_preflight.model.model import Model

LARGEST_SMALL_FILE = 128 << 20
SMALL = re.compile(r".*\.(json|txt|model(\.v\d+)?|jinja|tiktoken|py|bpe|spm|codes)")
PICKLED = (".bin", ".pt", ".pth")


def write_skeleton(model: Model, folder: str) -> None:
    listed = model.json("modules.json")
    modules = (
        [m.get("path") for m in listed if isinstance(m, dict)] if isinstance(listed, list) else []
    )
    nested = [
        f"{path}/{name}"
        for path in modules
        if path
        for name in ("config.json", "model.safetensors")
    ]
    shards = model.settings("model.safetensors.index.json").get("weight_map")
    nested += set(map(str, shards.values())) if isinstance(shards, dict) else ()
    try:
        for name in {*model.names, *filter(model.has, nested)}:
            wanted = SMALL.fullmatch(name) or name.endswith((".safetensors", *PICKLED))
            if wanted and not name.startswith("/") and ".." not in name.split("/"):
                copy(model, name, os.path.join(folder, name))
    except OSError as error:
        raise Unknown(f"the model's small files could not be fetched: {error}") from None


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
