"""Read the output of `vllm collect-env`, as it is pasted into bug reports."""

import re
from collections.abc import Sequence

from vllm_preflight.target import ascend, gpus, nvidia, rocm, variables
from vllm_preflight.target.target import Device, Target, canonical

# The newest CUDA that each branch of the driver runs; collect-env prints only the driver.
CUDA_BY_DRIVER = {
    450: "11.0", 470: "11.4", 510: "11.6", 515: "11.7", 520: "11.8", 525: "12.0", 530: "12.1",
    535: "12.2", 545: "12.3", 550: "12.4", 555: "12.5", 560: "12.6", 570: "12.8", 575: "12.9",
    580: "13.0", 590: "13.1", 595: "13.2",
}  # fmt: skip


def parse(pasted: str) -> Target:
    text = re.sub(
        r"(?m)^[ \t>]+|[ \t]+$", "", re.sub(r"\x1b\[[\d;]*m", "", pasted).replace("\xa0", " ")
    )

    def field(label: str) -> str | None:
        match = re.search(rf"^{label}\s*: *(\d\S*)", text, re.MULTILINE)
        return match[1] if match else None

    packages = {
        canonical(name): version
        for name, version in re.findall(r"^\[pip3?\] ([\w.-]+)==(\S+)", text, re.MULTILINE)
    }
    named = {
        "vllm": "vLLM Version",
        "vllm-ascend": "vLLM Ascend Version",
        "torch": "PyTorch version",
    }
    packages |= {name: version for name, label in named.items() if (version := field(label))}
    env = variables.kept(dict(re.findall(r"^([A-Z][A-Z0-9_]+)=(.*)$", text, re.MULTILINE)))
    driver = nvidia_driver(field("Nvidia driver version"), text)
    devices: Sequence[Device] | None
    if "npu-smi" in text:
        devices, driver, _ = ascend.parse(text, env)
    elif field("ROCM used to build PyTorch"):
        devices = amd_devices(text)
        devices = devices and rocm.visible(devices, env)
    else:
        devices = nvidia_devices(text, env.get("CUDA_VISIBLE_DEVICES"))
    cann = re.search(r"^package_name=Ascend-cann.*\nversion=(\S+)", text, re.MULTILINE)
    return Target(
        python=field("Python version"),
        packages=packages,
        devices=tuple(devices) if devices else None,
        driver=driver,
        cann=cann[1] if cann else None,
        env=env,
    )


def nvidia_driver(version: str | None, text: str) -> dict[str, object]:
    if not version or not version.partition(".")[0].isdecimal():
        return {}
    branch = int(version.partition(".")[0])
    driver: dict[str, object] = {"version": version}
    if cuda := [cuda for first, cuda in CUDA_BY_DRIVER.items() if first <= branch]:
        driver["cuda"] = cuda[-1]
    if re.search(r"^LD_LIBRARY_PATH=.*compat", text, re.MULTILINE):
        driver["forward_compatible"] = True
    return driver


def nvidia_devices(text: str, setting: str | None) -> list[Device]:
    listed = re.findall(r"\bGPU \d+: *(.+)((?:\nMIG .*)*)", text)
    devices = []
    for name, slices in listed:
        device = (gpus.by_name(name) or Device("nvidia"))._replace(name=name)
        devices.append(device._replace(mig=True, total_mib=None) if slices else device)
    # UUIDs are left out of the report, so only their number is known.
    if setting and setting.startswith(("GPU-", "MIG-")):
        return devices[:1] * len(setting.split(","))
    return nvidia.visible([("", device) for device in devices], [], setting)


def amd_devices(text: str) -> Sequence[Device]:
    """The report names the model once, and lists every GPU in its topology."""
    name = re.search(r"^GPU models and configuration\s*: *(.+?)(?: \(gfx.*)?$", text, re.MULTILINE)
    count = len(set(re.findall(r"^GPU\[(\d+)\]", text, re.MULTILINE)))
    return [Device("amd", name[1])] * count if name else []
