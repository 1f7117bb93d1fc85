"""Read a safetensors header, and none of the data behind it."""

import json
from typing import Any

from vllm_preflight.model.damage import Damage, impostor, unreadable
from vllm_preflight.model.store import Store

Header = dict[str, dict[str, Any]]
HEADER_LIMIT = 100_000_000  # the format's own
PREFIX = "Error while deserializing header: "


def read_header(store: Store, name: str) -> Header | Damage:
    try:
        with store.open(name) as (file, size):
            start = file.read(8)
            length = int.from_bytes(start, "little")
            if size < 8 or length > HEADER_LIMIT:
                found = impostor(start + file.read(504)) or Damage("is not a safetensors file")
                return found._replace(
                    predicts=PREFIX + f"header too {'small' if size < 8 else 'large'}"
                )
            if 8 + length > size:
                return Damage(
                    "is cut short inside its header", predicts=PREFIX + "invalid header length"
                )
            text = file.read(length)
    except OSError as error:
        return unreadable(error)
    try:
        header: Header = json.loads(text.decode())
        header.pop("__metadata__", None)
        offsets = [entry["data_offsets"] for entry in header.values()]
        claimed = max((end for _, end in offsets), default=0)
        covered = sum(end - begin for begin, end in offsets)
        if not all(type(entry["shape"]) is list and entry["dtype"] for entry in header.values()):
            raise ValueError
        extra = size - 8 - length - claimed
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Damage(
            "has a header that is not a list of tensors", predicts=PREFIX + "invalid JSON in header"
        )
    if extra == 0 and covered == claimed:
        return header
    return doubt(store.local_path(name), size, extra) or header


def doubt(path: str | None, size: int, extra: int) -> Damage | None:
    """The safetensors library has the last word on a file whose sums do not add up."""
    predicts = PREFIX + "incomplete metadata, file not fully covered"
    if path is not None:
        from safetensors import SafetensorError, safe_open

        try:
            with safe_open(path, "numpy"):
                return None
        except SafetensorError as error:
            predicts = str(error)
        except (ImportError, OSError, MemoryError):
            pass
    if extra == 0:
        return Damage("has tensors that overlap or leave gaps", predicts=predicts)
    how = "is cut short" if extra < 0 else "is too long"
    return Damage(
        f"{how}: it has {size:,} bytes, and its header describes {size - extra:,}",
        predicts=predicts,
    )
