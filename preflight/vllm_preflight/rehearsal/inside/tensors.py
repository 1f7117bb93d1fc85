"""Tensors that have a shape and no data, and which parameters a checkpoint's tensors reach."""

from collections.abc import Iterator
from typing import Any

import torch
from safetensors import safe_open
from torch.fx.experimental import _config as shape_settings

from .blame import OutOfReach

DTYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip
WRITES = {"copy_", "fill_", "__setitem__", "index_copy_"}


def from_headers(files: list[str], *_: Any, **__: Any) -> Iterator[tuple[str, Any]]:
    opener: Any = safe_open
    for file in sorted(files):
        with opener(file, framework="numpy") as shard:
            for name in shard.keys():  # noqa: SIM118 - it is no dict
                entry = shard.get_slice(name)
                if not (dtype := getattr(torch, DTYPES.get(entry.get_dtype(), ""), None)):
                    raise OutOfReach(f"tensors of type {entry.get_dtype()} are not rehearsed")
                yield name, torch.empty(entry.get_shape(), dtype=dtype, device="meta")


def storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def without_gpu(device: Any) -> Any:
    on_gpu = isinstance(device, (str, torch.device)) and str(device).startswith("cuda")
    return "meta" if on_gpu or type(device) is int else device


class NoData(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sends whatever is meant for a GPU to the meta device, and notes what is written to."""

    def __init__(self) -> None:
        super().__init__()
        self.written: set[int] = set()
        # Expert parallelism logs a count of non-zero elements.
        shape_settings.meta_nonzero_assume_all_nonzero = True

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, named = getattr(function, "__name__", ""), dict(kwargs or {})
        named.pop("pin_memory", None)
        if "device" in named:
            named["device"] = without_gpu(named["device"])
        if name == "cuda":
            return args[0].to("meta")
        if name == "to" and len(args) > 1:
            args = (args[0], without_gpu(args[1]), *args[2:])
        elif name == "item" and args[0].is_meta:
            return 0
        elif name in WRITES:
            self.written.add(storage(args[0]))
        return function(*args, **named)


def load(model: Any, loader: Any, model_config: Any, mode: NoData) -> list[str]:
    """Returns each parameter that nothing filled."""
    # The storages are held, so that no later tensor can take the address of one.
    before = {name: tensor.untyped_storage() for name, tensor in model.named_parameters()}
    reported: set[str] = set()
    load_weights = model.load_weights

    def load_and_note(*positional: Any, **named: Any) -> Any:
        loaded = load_weights(*positional, **named)
        reported.update(loaded or ())
        return loaded

    model.load_weights = load_and_note
    mode.written.clear()
    loader.load_weights(model, model_config)

    def is_untouched(name: str, tensor: Any) -> bool:
        replaced = name not in before or storage(tensor) != before[name]._cdata
        return not (replaced or storage(tensor) in mode.written or name in reported)

    parameters = model.named_parameters()
    return [
        name for name, tensor in parameters if tensor.numel() > 1 and is_untouched(name, tensor)
    ]
