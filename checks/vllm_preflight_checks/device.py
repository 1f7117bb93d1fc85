"""NVIDIA and AMD GPUs, their driver, and the variables that choose among them."""

import re
from collections.abc import Iterator

from vllm_preflight.plugin import (
    Launch,
    Mend,
    Precision,
    Problem,
    Release,
    Target,
    Unknown,
    error,
    rule,
    warning,
)
from vllm_preflight_checks.packages import cuda_of, is_own_build, minor, stock_cuda_stack

FIRST_DRIVER = {11: 450, 12: 525, 13: 580}


def on_nvidia(target: Target) -> bool:
    return bool(target.visible_devices()) and target.vendor == "nvidia"


def cuda_builds(target: Target, vllm: Release) -> dict[str, str]:
    """The CUDA versions that torch and vLLM were built with, where they are known."""
    stock = stock_cuda_stack(target) and vllm.catalogued
    torch = cuda_of(target.packages.get("torch"))
    own = cuda_of(target.packages.get("vllm")) or (vllm.lookup("facts", "cuda") if stock else None)
    # Beside a torch of another major version, this is not the default wheel that the catalog
    # describes.
    if (
        torch
        and own
        and minor(torch)[0] != minor(own)[0]
        and not cuda_of(target.packages.get("vllm"))
    ):
        own = None
    return {name: cuda for name, cuda in (("torch", torch), ("vLLM", own)) if cuda}


@rule(
    "device.driver",
    signatures=[
        "NVIDIA driver on your system is too old",
        "PTX was compiled with an unsupported toolchain",
        "driver version is insufficient",
        "unsupported display driver / cuda driver combination",
        "forward compatibility was attempted",
    ],
)
def driver(target: Target, vllm: Release) -> Iterator[Problem]:
    """The NVIDIA driver is too old for the CUDA that torch or vLLM was built with.

    An older major version is an error, unless a forward-compatibility library is in use. An older
    minor version is fine, except that from compute capability 9.0 some kernels are compiled from
    PTX on first use, which the driver then refuses; vision encoders reach them.

    Predicts: `The NVIDIA driver on your system is too old`, `the provided PTX was compiled with an
    unsupported toolchain`

    Fix: upgrade the driver, or install builds for the CUDA that it supports.
    """
    if not on_nvidia(target) or not (builds := cuda_builds(target, vllm)):
        return
    version = target.driver.get("version", "")
    by_branch = [
        f"{major}.0" for major, first in FIRST_DRIVER.items() if minor(version) >= (first,)
    ]
    if not (ceiling := target.driver.get("cuda") or "".join(by_branch[-1:])):
        raise Unknown("the driver is not known")
    name, cuda = max(builds.items(), key=lambda build: minor(build[1]))
    compat = target.driver.get("forward_compatible") or (
        vllm >= "0.17.0"
        and target.env.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").lower() in ("1", "true")
    )
    message = (
        f"{name} is built for CUDA {cuda}, and the driver {version} supports CUDA {ceiling}"
    ).replace("  ", " ")
    if minor(cuda)[0] > minor(ceiling)[0]:
        fix = (
            f"Upgrade the driver to {FIRST_DRIVER.get(minor(cuda)[0], 'its newest')} or later, "
            f"or install vLLM's and torch's builds for CUDA {minor(ceiling)[0]}."
        )
        lifted = compat and not any("GeForce" in device.name for device in target.visible_devices())
        end = "; the forward-compatibility library may bridge that." if lifted else "."
        yield (warning if lifted else error)(
            message + end, fix, predicts="The NVIDIA driver on your system is too old"
        )
    elif (
        minor(cuda) > minor(ceiling)
        and (target.capability or 0) >= 90
        and not compat
        and "cuda" in target.driver
    ):
        fix = (
            f"If that happens, upgrade the driver to one for CUDA {cuda}, "
            "or use the cuda-compat package."
        )
        yield warning(
            f"{message}, so kernels that this GPU compiles from PTX, as vision encoders do, "
            "will fail.",
            fix,
            predicts="the provided PTX was compiled with an unsupported toolchain",
        )


def torch_architectures(target: Target, vllm: Release) -> list[str] | None:
    if target.torch_architectures:
        return list(target.torch_architectures)
    torch = target.packages.get("torch")
    if stock_cuda_stack(target) and vllm.catalogued and torch == vllm.lookup("facts", "torch"):
        return list(vllm.lookup("facts", "torch architectures"))
    return None


@rule(
    "device.architecture",
    signatures=[
        "no kernel image is available",
        "invalid device function",
        "is not compatible with the current PyTorch installation",
    ],
)
def architecture(target: Target, vllm: Release) -> Iterator[Problem]:
    """The torch build has no code for this GPU. Code for X.y runs on X.z, for z at least y.

    Predicts: `CUDA error: no kernel image is available for execution on the device`

    Fix: install a torch build that covers the GPU; Blackwell needs CUDA 12.8 or later.
    """
    if not on_nvidia(target) or not (sm := target.capability) or "vllm" not in target.packages:
        return
    torch, built = target.packages.get("torch", ""), torch_architectures(target, vllm)
    cuda = cuda_of(torch) or (cuda_builds(target, vllm).get("vLLM") if not torch else None)
    if built:
        codes = [
            (kind, int(number))
            for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(built))
        ]
        runs = any(
            code <= sm and (kind == "compute" or code // 10 == sm // 10) for kind, code in codes
        )
    elif cuda and is_own_build(torch or "0.0"):
        runs = not ((sm >= 100 and minor(cuda) < (12, 8)) or (sm < 75 and minor(cuda) >= (13, 0)))
    else:
        raise Unknown("the GPUs that torch was built for are not known")
    if not runs:
        fix = (
            "Use vLLM 0.9.0 or later, with a torch built for CUDA 12.8 or later."
            if sm >= 100
            else "Use an older vLLM, whose torch is built for CUDA 12, or a newer GPU."
        )
        message = (
            f"{f'torch {torch}' if torch else 'The torch of this vLLM'} has no code for the "
            f"{target.visible_devices()[0].name or 'GPU'} (sm_{sm})."
        )
        yield error(
            message,
            fix,
            predicts="CUDA error: no kernel image is available for execution on the device",
        )


@rule("device.bfloat16", signatures=["Bfloat16 is only supported on GPUs"])
def bfloat16(precision: Precision, target: Target) -> Iterator[Problem]:
    """bfloat16 on a GPU below compute capability 8.0.

    From 0.9.0, `--dtype auto` falls back by itself.

    Predicts: `Bfloat16 is only supported on GPUs with compute capability of at least 8.0.`

    Fix: pass `--dtype float16`.
    """
    if (
        precision.dtype == "bfloat16"
        and on_nvidia(target)
        and (sm := target.capability)
        and sm < 80
    ):
        message = (
            "The launch would run in bfloat16, which the "
            f"{target.visible_devices()[0].name or 'GPU'} (compute capability {sm / 10}) lacks."
        )
        yield error(
            message,
            "Use --dtype float16, or float32 for a family that refuses it.",
            predicts="Bfloat16 is only supported on GPUs with compute capability of at least 8.0.",
            mends=[Mend({"dtype": "float16"}), Mend({"dtype": "float32"})],
        )


@rule(
    "device.visible-devices",
    signatures=[
        r"invalid literal for int\(\) with base 10: '(?:GPU|MIG)-",
        "Inconsistent GPU visibility env vars",
    ],
)
def visible_devices(target: Target, vllm: Release) -> Iterator[Problem]:
    """A list of visible devices that vLLM cannot parse, or two lists that contradict each other.

    Before 0.24.0 vLLM reads each entry of `CUDA_VISIBLE_DEVICES` as a number, so a UUID stops it.

    Predicts: `ValueError: invalid literal for int() with base 10: 'GPU-...'`

    Fix: list the devices by number, in one variable.
    """
    cuda, hip = (target.env.get(f"{name}_VISIBLE_DEVICES") for name in ("CUDA", "HIP"))
    if target.vendor == "amd":
        if cuda and hip and cuda != hip:
            yield error(
                f"HIP_VISIBLE_DEVICES is {hip!r} and CUDA_VISIBLE_DEVICES is {cuda!r}.",
                "Unset CUDA_VISIBLE_DEVICES.",
                predicts="Inconsistent GPU visibility env vars",
            )
    elif (
        cuda and target.vendor != "ascend" and vllm < "0.24.0" and cuda.startswith(("GPU-", "MIG-"))
    ):
        fix = "Use the numbers that `nvidia-smi -L` shows, or upgrade to vLLM 0.24.0."
        if cuda.startswith("MIG-"):
            fix = (
                "Give the container just that slice and unset the variable, "
                "or upgrade to vLLM 0.24.0."
            )
        yield error(
            "CUDA_VISIBLE_DEVICES holds a UUID, and before 0.24.0 vLLM reads only numbers there.",
            fix,
            predicts=f"invalid literal for int() with base 10: {cuda.split(',')[0]!r}",
        )


@rule("device.mig", signatures=["Duplicate GPU detected"])
def mig(target: Target, launch: Launch) -> Iterator[Problem]:
    """Several workers on MIG slices, between which NCCL cannot communicate.

    Predicts: `NCCL error: invalid usage`, `Duplicate GPU detected`

    Fix: run one server a slice, or use whole GPUs.
    """
    if launch.tensor_parallel * launch.pipeline_parallel > 1 and any(
        device.mig for device in target.visible_devices()
    ):
        yield warning(
            "The devices are MIG slices, and a model cannot be split across those.",
            "Run one server a slice, or turn MIG off.",
        )


@rule("device.unified-memory")
def unified_memory(target: Target, launch: Launch) -> Iterator[Problem]:
    """The GPU shares the host's memory, so vLLM's default share leaves the system almost none.

    Predicts: `Free memory on device is less than desired GPU memory utilization`, or a host that
    freezes

    Fix: pass a lower `--gpu-memory-utilization`.
    """
    shared = [device for device in target.devices or () if device.unified_memory]
    if (
        shared
        and not launch.given("kv_cache_memory_bytes")
        and launch.get("gpu_memory_utilization", 0.9) >= 0.9
    ):
        message = (
            f"The {shared[0].name} shares the host's memory, "
            "and vLLM would take nine tenths of it or more."
        )
        yield warning(message, "Use --gpu-memory-utilization 0.8 or less.")
