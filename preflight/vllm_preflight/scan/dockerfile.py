"""A Dockerfile's ENTRYPOINT and CMD, with the release of its base image."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from vllm_preflight.scan.expansion import Scope, Value
from vllm_preflight.scan.found import Found, Site
from vllm_preflight.scan.image import Image, after_install
from vllm_preflight.scan.invocation import in_container
from vllm_preflight.scan.lexer import commands


@dataclass
class Stage:
    image: Image
    site: Site
    entrypoint: list[str] | None = None
    command: list[str] | None = None
    line: int = 0


def instructions(text: str) -> Iterator[tuple[int, str, str]]:
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        while line.rstrip().endswith("\\"):
            following = (more for _, more in lines if more.strip()[:1] not in ("", "#"))
            line = line.rstrip()[:-1] + next(following, "")
        name, rest = [*line.split(None, 1), "", ""][:2]
        if name.upper() in ("RUN", "COPY") and (document := re.search(r"""<<-?["']?(\w+)""", rest)):
            for _, more in lines:
                if more.strip() == document[1]:
                    break
                rest += "\n" + more
            rest = rest.replace(document[0], "", 1)
        yield number, name.upper(), rest.strip()


def exec_form(text: str) -> list[str] | None:
    try:
        words = json.loads(text)
    except ValueError:
        return None
    return words if isinstance(words, list) and all(isinstance(w, str) for w in words) else None


def stages_of(text: str, host: Site, given: Mapping[str, str]) -> list[Stage]:
    """`host.folder` is the build's context, and `given` its arguments."""
    stages: list[Stage] = []
    named: dict[str, Stage] = {}
    outer: dict[str, Value] = {}
    arguments = outer
    for line, name, rest in instructions(text):
        scope = Scope({**arguments, **(stages[-1].site.env if stages else {})})
        words = [scope.word(word) for command in commands(rest) for word in command.words]
        if name == "ARG":
            for key, equals, value in (word.partition("=") for word in words):
                if key in given:
                    arguments[key] = given[key]
                elif equals or key in outer:
                    arguments[key] = outer.get(key, value) if not equals else value
        elif name == "FROM":
            base, *alias = [w for w in Scope(outer).text(rest).split() if w[:2] != "--"] or [""]
            parent = named.get(base.lower())
            stages.append(
                replace(parent, line=0)
                if parent
                else Stage(Image(base), Image(base).site(host.folder))
            )
            named.update((word.lower(), stages[-1]) for word in alias[1:])
            arguments = {}
        elif stages:
            apply(stages[-1], name, rest, words, line, host)
    return stages


def read(text: str, host: Site) -> Iterator[Found]:
    for stage in stages_of(text, host, {}):
        if stage.line:
            site = stage.site
            if not stage.command and (stage.entrypoint or [""])[-1].endswith(
                ("serve", "api_server")
            ):
                continue
            yield from in_container(
                stage.image, stage.entrypoint, stage.command or [], site, stage.line
            )


def apply(stage: Stage, name: str, rest: str, words: list[str], line: int, host: Site) -> None:
    site = stage.site
    if name == "ENV" and words:
        pairs = [word.partition("=")[::2] for word in words]
        stage.site = site.with_env(
            dict(pairs) if "=" in words[0] else {words[0]: " ".join(words[1:])}
        )
    elif name == "WORKDIR" and words:
        stage.site = replace(site, workdir=os.path.join(site.workdir or "/", words[0]))
    elif name == "RUN":
        stage.site = after_install(words, site)
    elif name in ("COPY", "ADD"):
        *sources, goal = exec_form(rest) or [w for w in words if w[:2] != "--"] or [""]
        mounts = dict(site.mounts or {})
        for source in sources:
            path = (
                None
                if "--from" in rest
                else host.here(os.path.join(os.path.abspath(host.folder), source.lstrip("/")))
            )
            into = path and os.path.isfile(path) and goal.endswith(("/", "."))
            inside = os.path.join(
                site.workdir or "/", goal, os.path.basename(source) if into else ""
            )
            mounts[os.path.normpath(inside)] = path
        stage.site = replace(site, mounts=mounts)
    elif name in ("ENTRYPOINT", "CMD"):
        listed = exec_form(rest)
        given = ["sh", "-c", rest] if listed is None else listed
        if name == "CMD":
            stage.command = given
        else:
            # A new entrypoint drops the command that the stage has inherited.
            stage.entrypoint, stage.command = given, stage.command if stage.line else None
        stage.line = line
