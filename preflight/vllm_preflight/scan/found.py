"""What a reader finds: a launch, and the place where it runs."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from vllm_preflight.errors import InputError
from vllm_preflight.launch.launch import UNKNOWN, Request
from vllm_preflight.textfile import read_text

MOST_DEVICES = 4096


def unknown(name: str) -> str:
    """Stands for a value. It has no space, colon or comma, so that it stays in one piece."""
    return UNKNOWN + "$" + re.sub(r"[^\w@*.]", "", name)[:60]


def known(text: str) -> bool:
    return UNKNOWN not in text


def count_in(text: str) -> int | None:
    return (
        int(text) if re.fullmatch(r"[0-9]{1,4}", text) and 0 < int(text) <= MOST_DEVICES else None
    )


def count_listed(text: str) -> int | None:
    """How many devices `0,1,2` names."""
    names = [name.strip() for name in text.split(",")]
    plain = all(re.fullmatch(r"\d+|(GPU|MIG)-[\w/-]+", name) for name in names)
    return len(names) if plain else None


def mebibytes(text: str, decimal: bool = False) -> float | None:
    """Docker's `1g` is 1024 MiB. To Kubernetes, which is `decimal`, that is `1Gi`."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([kmgt]?)(i?)b?", text.strip().lower())
    if not match:
        return None
    base = 1000 if decimal and not match[3] else 1024
    return float(float(match[1]) * base ** " kmgt".index(match[2] or " ") / 2**20) or None


@dataclass(frozen=True)
class Site:
    """Where a command runs. None is unknown."""

    folder: str
    """The launch file's."""
    workdir: str | None = None
    mounts: Mapping[str, str | None] | None = None
    """In a container, each mounted path and its source on this machine. None on a host."""
    env: Mapping[str, str] = field(default_factory=dict)
    env_open: bool = False
    """Whether a source that cannot be read, such as a Secret, may set more variables."""
    packages: Mapping[str, str] = field(default_factory=dict)
    vendor: str = "nvidia"
    devices: int | None = None
    several_nodes: bool = False
    shm_mib: float | None = None
    doubt: str | None = None
    """Why the launch may differ from what was read, in ways that no one flag stands for."""
    forgiven: tuple[str, ...] = ()
    """The checks whose errors a runtime around vLLM may get past."""

    def with_env(self, env: Mapping[str, str]) -> "Site":
        return replace(self, env={**self.env, **env})

    def here(self, name: str) -> str | None:
        """The path on this machine of what the launch calls `name`, if there is one."""
        return next(filter(os.path.exists, self._candidates(name)), None)

    def _candidates(self, name: str) -> list[str]:
        path = os.path.join(self.workdir or "", name)
        if not known(path) or not name:
            return []
        if self.mounts is None:
            if self.workdir is None and not os.path.isabs(path):
                return [
                    os.path.expanduser(path) if path[0] == "~" else os.path.join(self.folder, path),
                    path,
                ]
            return [os.path.join(self.folder, os.path.expanduser(path))]
        path = os.path.normpath(path)
        for inside in sorted(self.mounts, key=len, reverse=True):
            point, source = os.path.normpath(inside).rstrip("/"), self.mounts[inside]
            if path == point or path.startswith(point + "/"):
                return [source + path[len(point) :]] if source else []
        return []

    def read(self, name: str) -> str | None:
        """The text of a file that the launch names."""
        path = self.here(name)
        try:
            return read_text(path, "file") if path and os.path.isfile(path) else None
        except InputError:
            return None

    def with_env_files(self, texts: Iterable[str | None]) -> "Site":
        site = self
        for text in texts:
            site = replace(site, env_open=True) if text is None else site.with_env(env_file(text))
        return site


def env_file(text: str) -> dict[str, str]:
    """`NAME=value` lines. Docker, Compose and systemd differ on `$`, so such a value is unknown."""
    found = {}
    for name, value in re.findall(r"(?m)^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*(.*)$", text):
        quoted = re.fullmatch(r"""(["'])(.*?)\1\s*(#.*)?""", value)
        value = quoted[2] if quoted else re.split(r"\s#", value)[0].strip()
        unfinished = not quoted and value.startswith(("'", '"'))
        found[name] = unknown(name) if unfinished or "$" in value or "\\" in value else value
    return found


@dataclass(frozen=True)
class Found:
    request: Request
    site: Site
    line: int
