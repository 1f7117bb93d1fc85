"""The target of a launch in a file: what the options say, then what the file says."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from vllm_preflight.errors import Unknown
from vllm_preflight.scan.found import Site, count_listed, known, unknown
from vllm_preflight.target import variables
from vllm_preflight.target.target import Device, Target

# Those that turn an error into a launch that starts.
ESCAPES = ("VLLM_ALLOW_LONG_MAX_MODEL_LEN",)
VISIBILITY = {
    "CUDA_VISIBLE_DEVICES": "nvidia",
    "HIP_VISIBLE_DEVICES": "amd",
    "ROCR_VISIBLE_DEVICES": "amd",
    "ASCEND_RT_VISIBLE_DEVICES": "ascend",
}


class Variables(Mapping[str, str]):
    """Skips the check that reads a variable whose value the file does not give."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> str:
        if not known(self._values[name]):
            raise Unknown(f"the file does not give the value of {name}")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in self._values.items() if known(value))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def target_for(site: Site, given: Target) -> Target:
    env = {name: unknown(name) for name in ESCAPES if site.env_open} | variables.kept(site.env)
    env = {
        name: value
        for name, value in env.items()
        if name not in VISIBILITY or (known(value) and given.devices is None)
    }
    devices = given.devices if given.devices is not None else devices_of(site)
    return replace(
        given,
        packages=given.packages
        if "vllm" in given.packages
        else {**site.packages, **given.packages},
        devices=devices,
        devices_unknown=None
        if devices is not None
        else "the file does not give the devices (name them with --gpus)",
        env=Variables({**env, **given.env}),
        host={**({"shm_mib": site.shm_mib} if site.shm_mib else {}), **given.host},
    )


def devices_of(site: Site) -> tuple[Device, ...] | None:
    if site.several_nodes:
        return None
    vendor, counts = site.vendor, [site.devices]
    for name, owner in VISIBILITY.items():
        if count := count_listed(site.env.get(name, "")):
            vendor = vendor if owner == "nvidia" else owner
            counts.append(count)
    if site.mounts is not None and not site.devices:
        counts.append(count_listed(site.env.get("NVIDIA_VISIBLE_DEVICES", "")))
    count = min(filter(None, counts), default=None)
    return (Device(vendor),) * count if count else None
