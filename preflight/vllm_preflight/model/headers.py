"""Read a safetensors header, and none of the data behind it."""

import json
import math
from operator import itemgetter, sub
from typing import Any, NamedTuple

from vllm_preflight.model.damage import Damage, impostor, unreadable
from vllm_preflight.model.documents import overfull, unfilled
from vllm_preflight.model.store import Opened, Store

HEADER_LIMIT = 100_000_000  # the format's own
BITS = {
    "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BOOL": 8, "U8": 8, "I8": 8, "F8_E5M2": 8, "F8_E4M3": 8,
    "F8_E8M0": 8, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "I16": 16, "U16": 16, "F16": 16, "BF16": 16,
    "I32": 32, "U32": 32, "F32": 32, "C64": 64, "F64": 64, "I64": 64, "U64": 64,
}  # fmt: skip
MOST_AXES = 64  # numpy's; a longer shape would make its product slow


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    size: int
    """In bytes, as stored."""


Header = dict[str, Tensor]


def read_header(store: Store, name: str) -> Header | Damage:
    try:
        with store.open(name) as opened:
            text = header_text(opened)
    except OSError as error:
        return unreadable(error)
    if isinstance(text, Damage):
        return text
    try:
        return validated(json.loads(text.decode()), opened.size - 8 - len(text), store, name)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, MemoryError):
        return refused("has a header that is not a list of tensors", "invalid JSON in header")


def refused(what: str, error: str) -> Damage:
    return Damage(what, predicts=f"Error while deserializing header: {error}")


def header_text(opened: Opened) -> bytes | Damage:
    file, size = opened
    start = file.read(8)
    length = int.from_bytes(start, "little")
    if size < 8 or length > HEADER_LIMIT:
        damage = refused(
            "is not a safetensors file", f"header too {'small' if size < 8 else 'large'}"
        )
        found = impostor(start + file.read(504))
        return found._replace(predicts=damage.predicts) if found else damage
    if 8 + length > size:
        return refused("is cut short inside its header", "invalid header length")
    text = file.read(length)
    return unfilled(start) or overfull(text) or text


def validated(document: dict[str, Any], room: int, store: Store, name: str) -> Header | Damage:
    """A checkpoint may have a million tensors and has few forms, so only the forms are judged."""
    metadata = document.pop("__metadata__", None)
    entries = document.values()
    offsets, shapes = (list(map(itemgetter(key), entries)) for key in ("data_offsets", "shape"))
    begins, ends = (list(map(itemgetter(side), offsets)) for side in (0, 1))
    dtypes = map(itemgetter("dtype"), entries)
    forms = list(zip(dtypes, map(tuple, shapes), map(sub, ends, begins), strict=True))
    kinds = {form: Tensor(*form) for form in set(forms)}
    whole_numbers = type(sum(begins) + sum(ends)) is int and set(map(len, offsets)) <= {2}
    if (
        not whole_numbers
        or set(map(type, shapes)) - {list}
        or not all(map(is_form, kinds.values()))
    ):
        raise ValueError
    header = dict(zip(document, map(kinds.__getitem__, forms), strict=True))
    end = max(ends, default=0)
    if end != room:
        return wrong_length(room, end)
    if [*sorted(begins), end] != [0, *sorted(ends)]:
        return refused("has tensors that overlap or leave gaps", "invalid offset for tensor")
    if misfits := [kind for kind in kinds.values() if not fits(kind)]:
        first = next(key for key, tensor in header.items() if tensor in misfits[:1])
        return refused(
            f"gives {first} a size that its shape and dtype do not",
            "invalid shape, data type, or offset for tensor",
        )
    if metadata is not None and set(map(type, metadata.values())) - {str}:
        return refused("has a __metadata__ whose values are not all text", "invalid JSON in header")
    strange = sorted({kind.dtype for kind in kinds.values()} - BITS.keys())
    if strange and library_refuses(store.local_path(name)):
        return refused(f"has tensors of the unknown dtype {strange[0]}", "unknown variant")
    return header


def is_form(tensor: Tensor) -> bool:
    axes = len(tensor.shape) <= MOST_AXES and all(
        type(n) is int and 0 <= n < 1 << 64 for n in tensor.shape
    )
    return axes and type(tensor.dtype) is str


def fits(tensor: Tensor) -> bool:
    bits = BITS.get(tensor.dtype)
    return bits is None or bits * math.prod(tensor.shape) == 8 * tensor.size


def wrong_length(room: int, described: int) -> Damage:
    if room < described:
        what = f"is cut short: {described - room:,} of its {described:,} bytes of data are missing"
    else:
        what = f"is {room - described:,} bytes longer than its header says"
    return refused(what, "incomplete metadata, file not fully covered")


def library_refuses(path: str | None) -> bool:
    """The format gains dtypes, so the safetensors library has the last word on a strange one."""
    if path is None:
        return False
    try:
        from safetensors import SafetensorError, safe_open

        with safe_open(path, "numpy"):
            return False
    except (ImportError, OSError, MemoryError):
        return False
    except SafetensorError:
        return True
