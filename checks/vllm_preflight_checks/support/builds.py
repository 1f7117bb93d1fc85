"""What a version string tells of a package's build."""

import re

from vllm_preflight.plugin import Release, Target


def minor(version: str) -> tuple[int, ...]:
    """(2, 8) for `2.8.0+cu128`."""
    return tuple(int(part) for part in re.findall(r"\d{1,9}", version)[:2])


def major(version: str) -> int:
    return minor(version)[0]


def cuda_of(version: str | None) -> str | None:
    """12.8 for `2.8.0+cu128`."""
    match = re.search(r"\+cu(\d+)(\d)$", version) if version else None
    return f"{match[1]}.{match[2]}" if match else None


def is_own_build(version: str) -> bool:
    """Whether it is a wheel from PyPI or PyTorch's CUDA index, not a vendor's or a source build."""
    return bool(version and re.fullmatch(r"\d+(\.\d+)+(\.post\d+)?(\+cu\d+)?", version))


def is_catalogued_wheel(target: Target, vllm: Release) -> bool:
    """Whether vLLM is one of its own wheels for CUDA, of which the catalog knows the build."""
    on_cuda = target.vendor in (None, "nvidia") and "vllm-ascend" not in target.packages
    return on_cuda and vllm.catalogued and is_own_build(target.packages.get("vllm", ""))
