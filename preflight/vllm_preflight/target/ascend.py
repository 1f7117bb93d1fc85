"""Ascend NPUs from `npu-smi info`, and the CANN stack from its files."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from vllm_preflight.target import inventory
from vllm_preflight.target.inventory import Inventory
from vllm_preflight.target.packages import read as read_file
from vllm_preflight.target.target import Device

ROOTS = ("/usr/local/Ascend", "~/Ascend")
LIBRARIES = ("libascend_hal.so", "libascendcl.so", "libhccl.so", "libatb.so")
LOADER_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")


def read(env: Mapping[str, str]) -> Inventory:
    output = inventory.run_tool("npu-smi", "info")
    return output if isinstance(output, Inventory) else parse(output, env)


def parse(output: str, env: Mapping[str, str]) -> Inventory:
    """Two rows describe a chip: the first has its name, and the second ends with its memory."""
    table = re.split(r"Process id", output, flags=re.IGNORECASE)[0]
    chips = re.findall(
        r"^\s*\|\s*\d+[\s|]+(\w[\w-]*)\s*\|.*\n.*?(\d+)\s*/\s*(\d+)\s*\|\s*$", table, re.MULTILINE
    )
    if not chips:
        return inventory.unknown("npu-smi listed no NPU")
    devices = [
        Device("ascend", name, None, int(total), int(total) - int(used))
        for name, used, total in chips
    ]
    version = re.search(r"\|\s*npu-smi \S+\s+Version:\s*(\S+)", table)
    return Inventory(
        visible(devices, env.get("ASCEND_RT_VISIBLE_DEVICES")),
        {"version": version[1]} if version else {},
    )


def visible(devices: Sequence[Device], setting: str | None) -> Sequence[Device]:
    if setting is None:
        return devices
    # torch-npu stops reading at the first character that is neither a digit nor a comma.
    numbers = re.findall(r"\d{1,9}", re.split(r"[^\d,]", setting)[0])
    return inventory.by_position(devices, list(map(int, numbers)))


def first_field(patterns: Sequence[str], field: str) -> str | None:
    for pattern in patterns:
        for path in sorted(glob.glob(os.path.expanduser(pattern))):
            if match := re.search(
                rf"^\s*{field}\s*([\w.-]+)", read_file(path), re.MULTILINE | re.IGNORECASE
            ):
                return match[1]
    return None


def toolkit_version(env: Mapping[str, str]) -> str | None:
    usual = [f"{root}/{link}" for root in ROOTS for link in ("cann", "ascend-toolkit/latest")]
    for home in [glob.escape(env["ASCEND_HOME_PATH"])] if env.get("ASCEND_HOME_PATH") else usual:
        version = first_field([f"{home}/*-linux/ascend_*_install.info"], "version=")
        if version := version or first_field(
            [f"{home}/version.cfg"], r"toolkit_running_version=\[[^:]*:"
        ):
            return version
    return None


def driver_version() -> str | None:
    prefix = re.findall(r"Driver_Install_Path_Param=(\S+)", read_file("/etc/ascend_install.info"))
    files = [f"{root}/driver/version.info" for root in (*prefix, *ROOTS)]
    return first_field(files, "package_version=") or first_field(files, "Version=")


def stack(env: Mapping[str, str], build_info: str) -> dict[str, Any]:
    # ATB_HOME_PATH is <nnal>/atb/latest/atb/cxx_abi_N.
    homes = (
        [os.path.join(glob.escape(env["ATB_HOME_PATH"]), "../..")]
        if env.get("ATB_HOME_PATH")
        else []
    )
    files = [
        f"{home}/version.info" for home in (*homes, *(f"{root}/nnal/atb/latest" for root in ROOTS))
    ]
    built = re.search(r"__(?:device_type|soc_version)__ = ['\"](\w+)", build_info)
    found = {
        "nnal": first_field(files, "Ascend-cann-atb :"),
        "built_for": built and built[1],
        "missing_libraries": [name for name in LIBRARIES if not loadable(name, env)],
    }
    return {key: value for key, value in found.items() if value is not None}


def loadable(library: str, env: Mapping[str, str]) -> bool:
    """Whether the dynamic loader would find it. Loading it to see would start the runtime."""
    folders = [
        *env.get("LD_LIBRARY_PATH", "").split(":"),
        *LOADER_FOLDERS,
        *glob.glob("/usr/lib/*-linux-gnu"),
    ]
    in_folder = any(os.path.exists(os.path.join(folder, library)) for folder in folders)
    return in_folder or f"{library}\0" in read_file("/etc/ld.so.cache")
