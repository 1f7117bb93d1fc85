"""Make vLLM see the target's GPUs and host, and keep it off the network."""

import itertools
import socket
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any
from unittest.mock import Mock


class StandIn:
    """A record. Its name in an error shows that the simulation is at fault."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)


class StandInStream:
    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Mock:
        return Mock(name=f"StandIn.{name}")


def answer(value: Any = None) -> Callable[..., Any]:
    return lambda *_, **__: value


class StandInSocket(socket.socket):
    """vLLM finds free ports by binding to them."""

    ports = itertools.count(40000)

    def bind(self, address: Any) -> None:
        pass

    def getsockname(self) -> tuple[str, int]:
        return "127.0.0.1", next(self.ports)

    def listen(self, *_: Any) -> None:
        raise OSError("StandIn: the rehearsal opens no port")

    def connect(self, address: Any) -> None:
        raise OSError("StandIn: the rehearsal makes no connection")


class NvmlFinder:
    """vLLM picks its platform as it is first imported, so its NVML is changed as it loads."""

    def __init__(self, answers: dict[str, Any]) -> None:
        self.answers = answers

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name.endswith("pynvml") else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_change(module: Any) -> None:
                load(module)
                vars(module).update({key: answer(value) for key, value in self.answers.items()})

            spec.loader.exec_module = load_and_change
        return spec or None


def simulate(count: int, name: str, sm: int, memory: int, ram: int) -> None:
    capability = divmod(sm, 10)
    vars(socket)["socket"] = StandInSocket
    simulate_nvml(count, name, capability, memory)
    simulate_ram(ram)
    simulate_cuda(count, name, capability, memory)


def simulate_nvml(count: int, name: str, capability: tuple[int, int], memory: int) -> None:
    nvml = {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetCount": count,
        "nvmlDeviceGetHandleByIndex": StandIn(),
        "nvmlDeviceGetName": name,
        "nvmlDeviceGetCudaComputeCapability": capability,
        "nvmlDeviceGetMemoryInfo": StandIn(total=memory, free=memory, used=0),
    }
    sys.meta_path.insert(0, NvmlFinder(nvml))


def simulate_ram(ram: int) -> None:
    import psutil

    psutil.virtual_memory = answer(psutil.virtual_memory()._replace(total=ram, available=ram))


def simulate_cuda(count: int, name: str, capability: tuple[int, int], memory: int) -> None:
    import torch

    properties = StandIn(
        name=name, major=capability[0], minor=capability[1], total_memory=memory, uuid="StandIn",
        multi_processor_count=108, warp_size=32, max_threads_per_multi_processor=2048,
        shared_memory_per_block_optin=99 << 10,
    )  # fmt: skip
    idle = ("_lazy_init", "set_device", "set_device_index", "synchronize", "empty_cache")
    cuda = {
        **dict.fromkeys((*idle, "reset_peak_memory_stats")),
        **dict.fromkeys(("current_device", "current_device_index", "max_memory_allocated"), 0),
        **dict.fromkeys(("device_count", "_device_count_nvml"), count),
        "get_device_name": name,
        "get_device_capability": capability,
        "get_device_properties": properties,
        "mem_get_info": (memory, memory),
        "current_stream": StandInStream(),
    }
    for module in (torch.cuda, torch.accelerator):
        # torch's compiler files these by identity, so no two may be one object.
        vars(module).update({key: answer(value) for key, value in cuda.items()})
    for module, kind in ((torch.cuda, "Stream"), (torch.cuda, "Event"), (torch, "Event")):
        setattr(module, kind, type(kind, (StandInStream,), {}))
