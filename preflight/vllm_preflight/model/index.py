"""A safetensors index: which file holds each tensor."""

import json
from collections.abc import Callable
from functools import cached_property

from vllm_preflight.model.damage import Damage
from vllm_preflight.model.documents import FOR_TENSORS, parse_json, read_within
from vllm_preflight.model.store import Opened, leads_outside

PIECE = 64 << 10
END_OF_ENTRY = b'",\n'
MARK = "the entries between"


class Index:
    def __init__(self, data: bytes, files: frozenset[str]) -> None:
        self._data = data
        self.files = files

    @cached_property
    def weight_map(self) -> dict[str, str]:
        """Parsed only when asked for: a healthy checkpoint's headers give the same names."""
        return dict(json.loads(self._data.decode())["weight_map"])


def read_index(opened: Opened, exists: Callable[[str], bool]) -> Index | Damage:
    data = read_within(opened, FOR_TENSORS)
    if isinstance(data, Damage):
        return data
    try:
        quick = files_by_pieces(data)
        # Pieces cannot show that a later entry replaces an earlier one.
        files = quick if quick and all(map(exists, quick)) else files_of_whole(data)
        if isinstance(files, Damage):
            return files
        outside = list(filter(leads_outside, files))
    except (LookupError, AttributeError, TypeError):
        return Damage("has no `weight_map` from tensor names to files")
    if outside:
        return Damage(f"points outside the model's folder, at {min(outside)}")
    return Index(data, files)


def files_of_whole(data: bytes) -> frozenset[str] | Damage:
    document = parse_json(data)
    return document if isinstance(document, Damage) else frozenset(document["weight_map"].values())


def files_by_pieces(data: bytes) -> frozenset[str] | None:
    """The same for a large index with an entry a line, without ever holding all its names.

    No JSON string has a line end in it, so the text can be cut at those. The two ends are parsed
    around a mark, which shows that what lies between them belongs to the `weight_map`.
    """
    start, last = data.find(END_OF_ENTRY, PIECE), data.rfind(END_OF_ENTRY, 0, -PIECE)
    if not 0 < start < last:
        return None
    try:
        ends = data[:start].decode() + f'", "{MARK}": "' + data[last:].decode()
        entries = json.loads(ends)["weight_map"]
        del entries[MARK]
        files = set(entries.values())
        while start < last:
            end = data.find(END_OF_ENTRY, min(start + PIECE, last))
            files.update(json.loads("{" + data[start + 2 : end + 1].decode() + "}").values())
            start = end
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return frozenset(files)
