"""AMD GPUs, from `rocm-smi` or its successor `amd-smi`."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence

from vllm_preflight.target import inventory
from vllm_preflight.target.inventory import Inventory
from vllm_preflight.target.target import Device


def read(env: Mapping[str, str]) -> Inventory:
    if shutil.which("rocm-smi"):
        output = inventory.run_tool(
            "rocm-smi",
            "--showmeminfo",
            "vram",
            "--showproductname",
            "--showdriverversion",
            "--json",
        )
        found = output if isinstance(output, Inventory) else parse_rocm_smi(output)
    else:
        output = inventory.run_tool("amd-smi")
        found = output if isinstance(output, Inventory) else parse_amd_smi(output)
    return found._replace(devices=visible(found.devices, env)) if found.devices else found


def parse_rocm_smi(output: str) -> Inventory:
    try:
        # Warnings may come before the JSON, and the case of its keys varies.
        report = json.JSONDecoder().raw_decode(output, output.index("{"))[0]
        sections = {name: {k.lower(): v for k, v in part.items()} for name, part in report.items()}
        cards = sorted(
            (int(name[4:]), card)
            for name, card in sections.items()
            if re.fullmatch(r"card\d+", name)
        )
        devices = []
        for _, card in cards:
            total, used = (
                int(card[f"vram total {kind}memory (b)"]) >> 20 for kind in ("", "used ")
            )
            devices.append(
                Device("amd", str(card.get("card series", "")), None, total, total - used)
            )
    except (ValueError, LookupError, TypeError, AttributeError):
        devices = []
    if not devices:
        return inventory.unknown("rocm-smi listed no GPU")
    version = sections.get("system", {}).get("driver version")
    return Inventory(devices, {"version": str(version)} if version else {})


def parse_amd_smi(output: str) -> Inventory:
    rows = re.findall(
        r"^\|\s*[\da-f]{4}:[\w:.]+\s+(.+?)\s*\|.*\n\|(.*?)\|.*?(\d+)/(\d+) MB", output, re.MULTILINE
    )
    # Some partitions of a card report the whole card's memory, so their sizes are left unknown.
    partitioned = any(re.search(r"\b[DTQC]PX\b", mode) for _, mode, _, _ in rows)
    devices = [
        Device("amd", name)
        if partitioned
        else Device("amd", name, None, int(total), int(total) - int(used))
        for name, _, used, total in rows
    ]
    return Inventory(devices, {}) if devices else inventory.unknown("amd-smi listed no GPU")


def visible(devices: Sequence[Device], env: Mapping[str, str]) -> Sequence[Device]:
    """ROCR filters first, and HIP (or CUDA, its synonym) then counts within what is left."""
    hip = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES"))
    for setting in (env.get("ROCR_VISIBLE_DEVICES"), hip):
        if setting and setting.startswith("GPU-"):
            devices = devices[: len(setting.split(","))]
        elif setting is not None:
            numbers = [int(e) if e.strip().isdecimal() else -1 for e in setting.split(",")]
            devices = inventory.by_position(devices, numbers)
    return devices
