"""Find the model folders that a commit touches."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Sequence

from vllm_preflight.launch.argv import is_flag, latest_entry
from vllm_preflight.model.model import Model
from vllm_preflight.model.store import FolderStore

MODEL_FILES = (
    ".json", ".safetensors", ".bin", ".pt", ".jinja", ".model", ".py", ".txt", ".tiktoken",
)  # fmt: skip
# A Sentence Transformers module, such as 2_Dense, has weights of its own and is no model.
MODULE_FOLDER = re.compile(r"\d+_[A-Z]\w+")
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
    while end and os.path.lexists(words[end - 1]):
        if end > 1 and wants_value(words[end - 2]):
            break
        end -= 1
    return list(words[:end]), list(words[end:])


def wants_value(word: str) -> bool:
    """Whether it is a flag that takes the next word. A file's name may begin with a dash too."""
    if not is_flag(word) or "=" in word or os.path.lexists(word):
        return False
    flag = latest_entry(word.partition(".")[0])
    return flag is not None and "sets" not in flag


def deleted_files() -> list[str]:
    """pre-commit leaves these out, and a deleted shard breaks a model as well as any edit."""
    options = ["--name-only", "--relative", "--no-renames", "--diff-filter=D", "-z"]
    for changes in changes_under_review():
        command = ["git", "diff", *options, changes, "--"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.run(command, capture_output=True, timeout=30, check=True).stdout
            return [os.fsdecode(name) for name in listing.split(b"\0") if name]
    return []


def changes_under_review() -> list[str]:
    """For `git diff`, best first. Before a push, and with `--from-ref`, they are commits."""
    old, new = os.environ.get("PRE_COMMIT_FROM_REF"), os.environ.get("PRE_COMMIT_TO_REF")
    # Three dots fail in a shallow clone that lacks the common ancestor.
    return [f"{old}...{new}", f"{old}..{new}"] if old and new else ["--cached"]


def model_folders(changed: Iterable[str]) -> list[str]:
    parents = {os.path.dirname(path) for path in changed if path.endswith(MODEL_FILES)}
    return sorted(set(filter(None, map(model_around, parents))))


def model_around(folder: str) -> str | None:
    """Two levels reach a model from its own subfolders, such as 1_Pooling."""
    return next(filter(is_model, (folder or ".", os.path.dirname(folder) or ".")), None)


def is_model(folder: str) -> bool:
    if MODULE_FOLDER.fullmatch(os.path.basename(folder)):
        return False
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
        return False
    model = Model(folder, FolderStore(folder))
    if any(map(SURE_SIGNS.fullmatch, model.names)):
        return True
    return any(configures_a_model(model, name) for name in CONFIG_KEYS)


def configures_a_model(model: Model, name: str) -> bool:
    if model.damage(name):
        return model.has("tokenizer_config.json")
    return bool(CONFIG_KEYS[name] & model.settings(name).keys())
