"""What a command that is about to run would launch, and with which Python."""

import os
import re
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from vllm_preflight.launch.launch import Request

PYTHON = re.compile(r"python[\d.]*t?")
# Those of Python's options that leave its packages as they are.
PLAIN_OPTION = re.compile(r"-[uBObq]+|-[WX].+")


class Program(NamedTuple):
    name: str
    request: Request
    variables: dict[str, str]
    """What a leading `env` sets."""


def recognise(command: Sequence[str]) -> Program | None:
    words, variables = list(command), {}
    if os.path.basename(words[0]) == "env":
        del words[0]
        while words and (assignment := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL)):
            variables[assignment[1]] = assignment[2]
            del words[0]
    name, *rest = words or [""]
    request = None
    if os.path.basename(name) == "vllm":
        request = served(rest)
    elif PYTHON.fullmatch(os.path.basename(name)):
        request = run_by_python(rest)
    return request and Program(name, request, variables)


def served(words: list[str]) -> Request | None:
    return Request("serve", None, tuple(words[1:])) if words[:1] == ["serve"] else None


def run_by_python(words: list[str]) -> Request | None:
    match words:
        case ["-W" | "-X", _, *rest]:
            return run_by_python(rest)
        case [option, *rest] if PLAIN_OPTION.fullmatch(option):
            return run_by_python(rest)
        case ["-m", "vllm.entrypoints.openai.api_server", *rest]:
            return Request("module", None, tuple(rest))
        case ["-m", "vllm.entrypoints.cli.main", *rest]:
            return served(rest)
        case [script, *rest] if os.path.basename(script) == "vllm":
            return served(rest)
    return None


def interpreter(name: str) -> str | None:
    """The Python that runs this program, if its file tells."""
    path = shutil.which(name)
    if path is None or PYTHON.fullmatch(os.path.basename(path)):
        return path
    with open(path, "rb") as script:
        first = os.fsdecode(script.readline(4096))
    for word in first[2:].split() if first.startswith("#!") else ():
        if PYTHON.fullmatch(os.path.basename(word)):
            return shutil.which(word)
    # pip and uv write a shell script where the path is long, and so do pyenv's shims.
    return shutil.which("python", path=os.path.dirname(os.path.realpath(path)))
