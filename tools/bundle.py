"""Build dist/vllm-preflight.pyz: one file that the Python of any vLLM environment can run."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipapp
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
# vLLM itself requires these, and they hold or need compiled code, which a zip cannot load.
FROM_VLLM = {"huggingface-hub", "safetensors", "transformers"}
OLDEST_PYTHON = {"python_version": "3.10", "python_full_version": "3.10.0", "extra": ""}


def needed(requirements: Iterable[str] | None) -> set[str]:
    names: set[str] = set()
    for requirement in map(Requirement, requirements or ()):
        name, marker = canonicalize_name(requirement.name), requirement.marker
        if name not in FROM_VLLM and (marker is None or marker.evaluate(OLDEST_PYTHON)):
            names |= {name, *needed(metadata.requires(name))}
    return names


def copy_sources(package: str, folder: Path) -> None:
    """Its Python files, with its metadata and licence."""
    for file in metadata.files(package) or ():
        if file.parts[0] != ".." and (file.suffix == ".py" or file.parts[0].endswith("-info")):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(file.locate()), folder / file)


def unpack_wheel(project: Path, scratch: Path) -> Path:
    """Build a project's wheel, and return a folder that holds what it would install."""
    # The build backend needs a newer `packaging` than the oldest that the product is tested with.
    python = os.environ.get("BUILD_PYTHON", sys.executable)
    options = ["--wheel", "--no-isolation", "--outdir", str(scratch), str(project)]
    subprocess.run([python, "-m", "build", *options], check=True, stdout=subprocess.DEVNULL)
    shutil.unpack_archive(next(scratch.glob("*.whl")), scratch / "site", "zip")
    return scratch / "site"


def build(bundle: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = unpack_wheel(ROOT, Path(scratch))
        for package in needed(metadata.Distribution.at(next(folder.glob("*-info"))).requires):
            copy_sources(package, folder)
        bundle.parent.mkdir(parents=True, exist_ok=True)
        zipapp.create_archive(
            folder, bundle, "/usr/bin/env python3", "vllm_preflight.cli:main", compressed=True
        )
    bundle.chmod(0o755)


if __name__ == "__main__":
    output = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "dist/vllm-preflight.pyz"
    build(output)
    print(output)
