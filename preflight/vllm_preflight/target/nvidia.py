"""NVIDIA GPUs and their driver, through NVML. No CUDA context is made."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vllm_preflight.target import inventory
from vllm_preflight.target.inventory import Inventory
from vllm_preflight.target.target import Device

Listed = tuple[str, Device]


def driver_present() -> bool:
    import ctypes

    try:
        ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def read(env: Mapping[str, str]) -> Inventory:
    import threading

    answers: list[Inventory] = []
    # A wedged driver blocks inside NVML for ever, and only a daemon thread can be left behind.
    thread = threading.Thread(target=lambda: answers.append(ask_driver(env)), daemon=True)
    thread.start()
    thread.join(inventory.TIME_LIMIT)
    return (
        answers[0]
        if answers
        else inventory.unknown(f"the NVIDIA driver gave no answer in {inventory.TIME_LIMIT:g} s")
    )


def ask_driver(env: Mapping[str, str]) -> Inventory:
    import pynvml

    def optional(call: Callable[..., Any], *arguments: Any) -> Any:
        with contextlib.suppress(pynvml.NVMLError):
            return call(*arguments)

    def describe(handle: Any, parent: Device | None = None) -> Listed:
        memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        sizes = {"total_mib": memory.total >> 20, "free_mib": memory.free >> 20} if memory else {}
        uuid = text(optional(pynvml.nvmlDeviceGetUUID, handle) or "")
        if parent:
            return uuid, parent._replace(mig=True, **sizes)
        capability = optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
        device = Device(
            "nvidia",
            text(pynvml.nvmlDeviceGetName(handle)),
            capability and "{}.{}".format(*capability),
        )
        return uuid, device._replace(
            unified_memory=not memory and device.capability in ("8.7", "11.0", "12.1"), **sizes
        )

    def slices(handle: Any, parent: Device) -> list[Listed]:
        if not (optional(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0]:
            return []
        places = range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
        found = (optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, n) for n in places)
        return [describe(part, parent) for part in found if part]

    try:
        pynvml.nvmlInit()
        try:
            handles = list(
                map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            )
            gpus = [describe(handle) for handle in handles]
            parts = [slices(handle, gpu) for handle, (_, gpu) in zip(handles, gpus, strict=True)]
            driver: dict[str, Any] = {"version": text(pynvml.nvmlSystemGetDriverVersion())}
            if cuda := optional(pynvml.nvmlSystemGetCudaDriverVersion):
                driver["cuda"] = f"{cuda // 1000}.{cuda % 1000 // 10}"
        finally:
            optional(pynvml.nvmlShutdown)
    except pynvml.NVMLError as error:
        return inventory.unknown(f"the NVIDIA driver cannot be read: {error}")
    if forward_compatible(env):
        driver["forward_compatible"] = True
    # CUDA gives a process the first slice of a GPU that is in MIG mode, never the GPU.
    whole = [
        (uuid, own[0][1] if own else gpu) for (uuid, gpu), own in zip(gpus, parts, strict=True)
    ]
    mig = [part for own in parts for part in own]
    return Inventory(visible(whole, mig, env.get("CUDA_VISIBLE_DEVICES")), driver)


def text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def visible(gpus: Sequence[Listed], slices: Sequence[Listed], setting: str | None) -> list[Device]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: up to the first bad entry; none if one repeats."""
    if setting is None:
        return [device for _, device in gpus]
    entries = [entry.strip() for entry in setting.split(",")]
    known = slices if entries[0].startswith("MIG-") else gpus
    numbers = []
    for entry in entries:
        if entries[0].startswith(("GPU-", "MIG-")):
            matches = [n for n, (uuid, _) in enumerate(known) if entry and uuid.startswith(entry)]
            # The old spelling of a slice, MIG-GPU-<uuid>/<instance>/<instance>, is not listed by
            # NVML.
            number = matches[0] if len(matches) == 1 else 0 if entry.startswith("MIG-GPU-") else -1
        else:
            digits = re.match(r"\+?\d{1,9}", entry)
            number = int(digits[0]) if digits else -1
        if number < 0:
            break
        numbers.append(number)
    if len(set(numbers)) < len(numbers):
        return []
    return inventory.by_position([device for _, device in known], numbers)


def forward_compatible(env: Mapping[str, str]) -> bool:
    """Whether a newer libcuda from a cuda-compat package may stand in for the driver's own."""
    import glob

    from vllm_preflight.target.packages import read as read_file

    configured = [
        line for path in glob.glob("/etc/ld.so.conf.d/*.conf") for line in read_file(path).split()
    ]
    folders = [*env.get("LD_LIBRARY_PATH", "").split(":"), *configured]
    return any(
        "compat" in folder and os.path.exists(f"{folder}/libcuda.so.1") for folder in folders
    )
