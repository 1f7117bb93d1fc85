"""What an image's name, or a `pip install`, says about the vLLM that runs."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vllm_preflight import versions
from vllm_preflight.scan.found import Site

SERVE = ("vllm", "serve")
MODULE = ("python3", "-m", "vllm.entrypoints.openai.api_server")
TAG = re.compile(
    r"v?((0\.\d+\.\d+(?:\.\d+)?)(?:rc\d+|\.post\d+)?)(-(cu\d+|x86_64|aarch64|ubuntu\d+|openeuler|a3|310p))*"
)


class Image(NamedTuple):
    name: str

    @property
    def repository(self) -> str:
        return re.split("[:@]", self.name.rpartition("/")[2])[0]

    @property
    def official(self) -> bool:
        return self.repository in ("vllm-openai", "vllm-openai-rocm")

    @property
    def packages(self) -> dict[str, str]:
        """A digest, `latest`, and the tag of anyone else's image say nothing."""
        tag = TAG.fullmatch(self.name.rpartition("/")[2].partition(":")[2])
        if tag and self.repository == "vllm-ascend":
            return {"vllm": tag[2], "vllm-ascend": tag[1]}
        # LMCache's image has the same name, and is tagged with LMCache's version.
        return {"vllm": tag[1]} if tag and self.official and "lmcache/" not in self.name else {}

    @property
    def entrypoint(self) -> tuple[str, ...]:
        if not self.official and self.repository != "vllm-openai-cpu":
            return ()
        release = self.packages.get("vllm")
        return SERVE if release and versions.between(release, since="0.11.1") else MODULE

    def site(self, folder: str) -> Site:
        vendor = "ascend" if "ascend" in self.name else "amd" if "rocm" in self.name else "nvidia"
        workdir = "/vllm-workspace" if self.repository == "vllm-openai" else None
        return Site(folder, workdir, mounts={}, packages=self.packages, vendor=vendor)


def after_install(words: Sequence[str], site: Site) -> Site:
    """A pinned vLLM replaces the image's. Any other install of it makes the release unknown."""
    if "install" not in words or not any(re.search(r"\bpip3?$", word) for word in words):
        return site
    return with_requirements(words, site)


def with_requirements(words: Sequence[str], site: Site) -> Site:
    for word in words:
        if match := re.fullmatch(r"(vllm|transformers)(?:\[.*\])?==(\d[\w.+]*)", word):
            pinned = {match[1]: match[2]} if versions.parse(match[2]) else {}
            site = replace(site, packages={**site.packages, **pinned})
        elif re.search(r"^vllm(?![\w-])|/vllm(\.git|-\d|@|$)", word):
            site = replace(site, packages={})
    return site
