"""Find the model folders that a commit touches."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence

from vllm_preflight.launch.argv import is_flag, latest_entry
from vllm_preflight.model.model import Model
from vllm_preflight.model.store import FolderStore

MODEL_FILE = re.compile(r".*\.(json|safetensors|bin|pt|jinja|model|py|txt|tiktoken)")
SURE_SIGNS = re.compile(
    r"(model|consolidated).*\.safetensors.*|pytorch_model.*|adapter_config\.json"
)
CONFIG_KEYS = {
    "config.json": {"architectures", "model_type"},
    "params.json": {"n_heads", "n_layers"},
}


def split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """pre-commit puts the changed files right after the hook's `args`, with nothing between."""
    end = len(words)
    while end and os.path.lexists(words[end - 1]) and not (end > 1 and wants_value(words[end - 2])):
        end -= 1
    return list(words[:end]), list(words[end:])


def wants_value(word: str) -> bool:
    flag = latest_entry(word.partition(".")[0]) if is_flag(word) and "=" not in word else None
    return flag is not None and "sets" not in flag


def deleted_files() -> list[str]:
    """pre-commit leaves these out, and a deleted shard breaks a model as well as any edit."""
    command = ["git", "diff", "--cached", "--name-only", "--no-renames", "--diff-filter=D", "-z"]
    try:
        listing = subprocess.run(command, capture_output=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def model_folders(changed: Iterable[str]) -> list[str]:
    found = set()
    for parent in {os.path.dirname(path) for path in changed if MODEL_FILE.fullmatch(path)}:
        # Two levels reach a model from its own subfolders, such as 1_Pooling.
        nearby = (parent or ".", os.path.dirname(parent) or ".")
        found.update([folder for folder in nearby if is_model(folder)][:1])
    return sorted(found)


def is_model(folder: str) -> bool:
    if not os.path.isdir(folder) or re.fullmatch(r"\d+_[A-Z]\w+", os.path.basename(folder)):
        return False  # the latter is a Sentence Transformers module, which has weights of its own
    model = Model(folder, FolderStore(folder))
    if any(map(SURE_SIGNS.fullmatch, model.names)):
        return True
    return any(
        model.has("tokenizer_config.json")
        if model.damage(name)
        else keys & model.settings(name).keys()
        for name, keys in CONFIG_KEYS.items()
    )
