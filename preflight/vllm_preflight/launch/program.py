"""What a command that is about to run would launch, and with which Python."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from vllm_preflight.launch.command_line import split_assignments, vllm_request
from vllm_preflight.launch.launch import Request

PYTHON = re.compile(r"python[\d.]*t?")
HIDES_PACKAGES = re.compile(r"-[uBObq]*[IESs][a-zA-Z]*")


class Program(NamedTuple):
    words: Sequence[str]
    request: Request
    variables: dict[str, str]
    """What a leading `env` sets."""

    def interpreter(self) -> str | None:
        """The Python whose packages the launch will see, if the command tells."""
        leading = itertools.takewhile(lambda word: word not in ("-m", "serve"), self.words)
        return None if any(map(HIDES_PACKAGES.fullmatch, leading)) else python_of(self.words[0])


def recognise(command: Sequence[str]) -> Program | None:
    through_env = os.path.basename(command[0]) == "env"
    words, variables = split_assignments(command[1:]) if through_env else (command, {})
    request = vllm_request(words)
    return Program(words, request, variables) if request else None


def python_of(program: str) -> str | None:
    path = shutil.which(program)
    if path is None or PYTHON.fullmatch(os.path.basename(path)):
        return path
    with open(path, "rb") as script:
        first_line = os.fsdecode(script.readline(4096))
    if first_line.startswith("#!"):
        for word in first_line[2:].split():
            if PYTHON.fullmatch(os.path.basename(word)):
                return shutil.which(word)
    # pip and uv write a shell script where the path is long, and so do pyenv's shims.
    return shutil.which("python", path=os.path.dirname(os.path.realpath(path)))
