"""The released wheels of a project, from the package index."""

import datetime
import functools
import io
import json
import urllib.request
import zipfile
from typing import NamedTuple

from packaging.version import Version


class Wheel(NamedTuple):
    url: str
    uploaded: datetime.date


@functools.cache
def wheels(project: str) -> dict[str, Wheel]:
    """Final releases that run on x86-64 Linux, oldest first."""
    request = urllib.request.Request(
        f"https://pypi.org/simple/{project}/",
        headers={"Accept": "application/vnd.pypi.simple.v1+json"},
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        files = json.load(response)["files"]
    found = {
        file["filename"].split("-")[1]: Wheel(
            file["url"], datetime.date.fromisoformat(file["upload-time"][:10])
        )
        for file in files
        if file["filename"].endswith(("x86_64.whl", "any.whl"))
    }
    return {
        name: found[name] for name in sorted(found, key=Version) if not Version(name).is_prerelease
    }


def download(project: str, version: str) -> zipfile.ZipFile:
    with urllib.request.urlopen(wheels(project)[version].url, timeout=120) as response:
        return zipfile.ZipFile(io.BytesIO(response.read()))
