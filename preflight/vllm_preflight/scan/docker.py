"""Read the options of `docker run` and `docker exec`."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from vllm_preflight.scan.found import Site, count_in, count_listed, known, mebibytes, unknown
from vllm_preflight.scan.image import Image

DEFAULT_SHM_MIB = 64
SWITCH = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|quiet|replace"
    r"|no-healthcheck|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket|no-hosts)"
)
LONG = {"-v": "--volume", "-e": "--env", "-w": "--workdir"}


class Arguments:
    """Docker's own options, then the image or container, then the command."""

    def __init__(self, words: list[str]) -> None:
        self.options: dict[str, list[str]] = {}
        self.complete = True
        at = 0
        while at < len(words):
            word = words[at]
            if word.startswith("-"):
                name, equals, value = word.partition("=")
                if word[:2] in ("-v", "-e", "-w", "-p", "-u") and name[2:]:
                    name, value = word[:2], word[2:]
                elif not equals and not SWITCH.fullmatch(word) and at + 1 < len(words):
                    at, value = at + 1, words[at + 1]
                self.options.setdefault(LONG.get(name, name), []).append(value)
            elif not known(word) and not re.search(r"(?i)image|img|vllm|container|name|[:/]", word):
                self.complete = False
            else:
                break
            at += 1
        self.name, *self.command = words[at:] or [""]

    def all(self, name: str) -> list[str]:
        return self.options.get(name, [])

    def last(self, name: str) -> str:
        return ["", *self.all(name)][-1]

    def applied(self, site: Site, host: Site) -> Site:
        site = site.with_env_files(map(host.read, self.all("--env-file")))
        env = {
            name: value if equals else host.env.get(name, unknown(name))
            for name, equals, value in (item.partition("=") for item in self.all("--env"))
        }
        return replace(
            site.with_env(env),
            workdir=self.last("--workdir") or site.workdir,
            env_open=site.env_open or not self.complete,
            doubt=host.doubt,
        )


def run(
    words: list[str], host: Site, containers: dict[str, Site]
) -> tuple[Image, Site, list[str] | None, list[str]]:
    """The image, the container, its entrypoint if one is given, and its command."""
    given = Arguments(words)
    image = Image(given.name)
    site = given.applied(image.site(host.folder), host)
    mounts = dict(volume(text, host) for text in given.all("--volume"))
    for text in given.all("--mount"):
        keys = dict(item.partition("=")[::2] for item in text.split(","))
        inside = keys.get("target") or keys.get("dst") or keys.get("destination", "")
        source = keys.get("source") or keys.get("src", "")
        mounts[inside] = host.here(source) if keys.get("type") == "bind" else None
    mounts.update((text.partition(":")[0], None) for text in given.all("--tmpfs"))
    site = replace(site, mounts=mounts, devices=gpus(given.last("--gpus")))
    site = with_device_files(site, given.all("--device"))
    site = with_shm(site, given.last("--shm-size"), given.last("--ipc"))
    if not given.complete:
        site = replace(site, devices=None, shm_mib=None)
    if given.all("--privileged"):
        site = replace(site, devices=None)
    containers[given.last("--name")] = site
    entrypoint = given.last("--entrypoint").split() if given.all("--entrypoint") else None
    return image, site, entrypoint, given.command


def execute(words: list[str], host: Site, containers: dict[str, Site]) -> tuple[Site, list[str]]:
    given = Arguments(words)
    site = containers.get(given.name, Site(host.folder, mounts={}, env_open=True))
    return given.applied(site, host), given.command


def volume(text: str, host: Site) -> tuple[str, str | None]:
    source, _, rest = text.partition(":")
    bound = bool(rest) and source.startswith((".", "~", os.sep))
    return rest.partition(":")[0] or source, host.here(source) if bound else None


def gpus(text: str) -> int | None:
    text = text.strip("\"'")
    if text.startswith("device="):
        return count_listed(text.removeprefix("device="))
    return count_in(text.removeprefix("count="))


def with_device_files(site: Site, devices: Iterable[str]) -> Site:
    npus = {match[0] for name in devices if (match := re.match(r"/dev/davinci(?!_)[^:]+", name))}
    if not npus:
        return site
    return replace(site, vendor="ascend", devices=len(npus) if all(map(known, npus)) else None)


def with_shm(site: Site, size: str, ipc: str) -> Site:
    mounted = any(path.rstrip("/") in ("/dev/shm", "/dev") for path in site.mounts or ())
    if mounted or ipc not in ("", "private", "shareable"):
        return site
    return replace(site, shm_mib=mebibytes(size) if size else DEFAULT_SHM_MIB)
