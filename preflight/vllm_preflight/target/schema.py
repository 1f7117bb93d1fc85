"""What a target file may hold. Keys from a later version of the tool are passed over."""

from collections.abc import Mapping
from typing import Any

from vllm_preflight.errors import InputError

FORMAT = 1
VENDORS = ("nvidia", "ascend", "amd")
ANY_KEY = "*"
DEVICE = {
    "vendor": str, "name": str, "capability": str, "total_mib": float, "free_mib": float,
    "mig": bool, "unified_memory": bool,
}  # fmt: skip
HOST = {
    "ram_mib": float, "shm_mib": float, "c_compiler": bool, "python_headers": bool, "nvcc": bool,
    "triton_cache": bool, "ray_cluster": bool,
    "harmony_vocabulary": bool, "unwritable": [str], "ports_in_use": [float],
}  # fmt: skip
TARGET = {
    "python": str,
    "packages": {ANY_KEY: str},
    "packages_complete": bool,
    "modules": [str],
    "vllm_plugins": [str],
    "vllm_lists": {ANY_KEY: [str]},
    "torch_architectures": [str],
    "devices": [DEVICE],
    "devices_unknown": str,
    "driver": {"version": str, "cuda": str, "forward_compatible": bool},
    "cann": str,
    "ascend": {"nnal": str, "built_for": str, "missing_libraries": [str]},
    "env": {ANY_KEY: str},
    "host": HOST,
}
WORDS = {str: "text in quotes", float: "a number", bool: "true or false"}


def validate(described: Any) -> dict[str, Any]:
    if not isinstance(described, Mapping) or "format" not in described:
        raise InputError(f'a target is a JSON object that starts with "format": {FORMAT}')
    if described["format"] != FORMAT:
        raise InputError(
            f"the target's format is {described['format']!r}, "
            f"and this version reads format {FORMAT}"
        )
    found: dict[str, Any] = conform(
        {k: v for k, v in described.items() if k != "format"}, TARGET, ""
    )
    for number, device in enumerate(found.get("devices", ())):
        if device.setdefault("vendor", "nvidia") not in VENDORS:
            raise InputError(f"devices[{number}].vendor must be one of {', '.join(VENDORS)}")
    return found


def conform(value: Any, shape: Any, path: str) -> Any:
    if isinstance(shape, list):
        if not isinstance(value, (list, tuple)):
            raise InputError(f"{path} must be a list")
        return tuple(conform(item, shape[0], f"{path}[{n}]") for n, item in enumerate(value))
    if isinstance(shape, dict):
        if not isinstance(value, Mapping):
            raise InputError(f"{path} must be an object")
        return {
            key: conform(item, shape.get(key, shape.get(ANY_KEY)), f"{path}.{key}".lstrip("."))
            for key, item in value.items()
            if item is not None and is_known(key, shape)
        }
    # A capability and a variable lose nothing as numbers; the version 3.10 would become 3.1.
    if shape is str and type(value) in (int, float) and path.endswith("capability"):
        return f"{value:.1f}"
    if shape is str and type(value) is int and path.startswith("env."):
        return str(value)
    if type(value) is shape or (shape is float and type(value) is int):
        return value
    raise InputError(f"{path} must be {WORDS[shape]}")


def is_known(key: str, shape: dict[str, Any]) -> bool:
    if key in shape or ANY_KEY in shape:
        return True
    import difflib

    if close := difflib.get_close_matches(str(key).lower(), shape, n=1, cutoff=0.85):
        raise InputError(f"there is no key {key!r}; did you mean {close[0]!r}?")
    return False
