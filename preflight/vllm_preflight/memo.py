"""Answers that are slow to get, remembered between runs in the user's cache folder."""

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any


def remembered(key: list[object], compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A cache that is corrupt, read-only or shared costs only the time to compute again."""
    import hashlib

    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]
    path = os.path.join(home, "vllm-preflight", f"{name}.json")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        stored = json.load(file)
        if stored["key"] == key:
            return dict(stored["answer"])
    answer = compute()
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        draft = f"{path}.{os.getpid()}"
        with open(draft, "w", encoding="ascii") as output:
            json.dump({"key": key, "answer": answer}, output)
        os.replace(draft, path)
    return answer
