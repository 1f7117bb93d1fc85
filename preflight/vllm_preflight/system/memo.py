"""Answers that are slow to get, remembered between runs in the user's cache folder."""

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from vllm_preflight.errors import InputError
from vllm_preflight.system.textfile import read_text

Answer = dict[str, Any]


def remembered(key: list[object], compute: Callable[[], Answer]) -> Answer:
    """A cache that is corrupt, read-only, full or shared costs only the time to compute again."""
    folder = cache_folder()
    if folder is None:
        return compute()
    path = os.path.join(folder, f"{digest(key)}.json")
    answer = recall(path, key)
    if answer is None:
        answer = compute()
        with contextlib.suppress(OSError):
            write_whole(path, json.dumps({"digest": digest([key, answer]), "answer": answer}))
    return answer


def cache_folder() -> str | None:
    """Never a relative path, which could lie in a model's folder."""
    homes = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"))
    home = next(filter(os.path.isabs, homes), None)
    return home and os.path.join(home, "vllm-preflight")


def digest(value: object) -> str:
    import hashlib

    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def recall(path: str, key: list[object]) -> Answer | None:
    """The stored answer, if it is exactly what was written for this key."""
    if not os.path.isfile(path):
        return None
    with contextlib.suppress(InputError, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(read_text(path, "cache file"))
        if stored["digest"] == digest([key, stored["answer"]]):
            return dict(stored["answer"])
    return None


def write_whole(path: str, text: str) -> None:
    """Another run or thread sees the old file or the new, never a part."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(draft, "x", encoding="ascii") as output:
            output.write(text)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
