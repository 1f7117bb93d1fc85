"""The ExecStart of a systemd unit."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

from vllm_preflight.scan.found import Found, Site, unknown
from vllm_preflight.scan.invocation import launches


def settings(text: str) -> Iterator[tuple[int, str, str]]:
    lines = (
        item for item in enumerate(text.split("\n"), 1) if item[1].strip()[:1] not in ("#", ";")
    )
    for number, line in lines:
        while line.rstrip().endswith("\\"):
            line = line.rstrip()[:-1] + " " + next(lines, (0, ""))[1]
        name, _, value = line.partition("=")
        value = re.sub(r"%([%a-zA-Z])", lambda m: "%" if m[1] == "%" else unknown(m[1]), value)
        yield number, name.strip(), value.strip()


def split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return [unknown("@")]


def read(text: str, site: Site) -> Iterator[Found]:
    listed = list(settings(text))
    for _, name, value in listed:
        if name == "Environment":
            site = site.with_env(dict(word.partition("=")[::2] for word in split(value)))
        elif name == "WorkingDirectory":
            site = replace(site, workdir=value.lstrip("-"))
    site = site.with_env_files(
        [site.read(v.lstrip("-")) for _, n, v in listed if n == "EnvironmentFile"]
    )
    if site.env_open:
        # What an EnvironmentFile sets wins over Environment.
        site = replace(site, env={name: unknown(name) for name in site.env})
    for line, name, value in listed:
        if name == "ExecStart":
            words = [
                part for word in split(value.lstrip("-+!:")) for part in expanded(word, site.env)
            ]
            yield from launches(words, site, line)


def expanded(word: str, env: Mapping[str, str]) -> list[str]:
    """`$NAME` alone is split into words, and `${NAME}` is not."""
    if match := re.fullmatch(r"\$(\w+)", word):
        return split(env.get(match[1], unknown(match[1])))
    return [
        re.sub(r"\$\$|\$\{(\w+)\}", lambda m: env.get(m[1], unknown(m[1])) if m[1] else "$", word)
    ]
