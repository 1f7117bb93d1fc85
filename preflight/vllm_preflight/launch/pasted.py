"""Read what follows the tool's name: a model and its flags, or a command as people paste it."""

import itertools
import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from vllm_preflight.errors import InputError
from vllm_preflight.launch.command_line import request_for, split_assignments, vllm_request
from vllm_preflight.launch.launch import Request

# These run the rest of the line as it stands.
TRANSPARENT = {"$", "env", "exec", "nohup", "sudo", "time", "uv", "poetry", "pixi", "run"}
CONTAINERS = ("docker", "podman", "nerdctl")
USE_SCAN = "Save the command in a file, or paste it into `vllm-preflight scan -`."


class Pasted(NamedTuple):
    request: Request
    variables: dict[str, str]
    """Those that are set in front of the command."""


def read(words: Sequence[str]) -> Pasted:
    if not words or words[0].startswith("-") or os.path.isdir(words[0]):
        return Pasted(request_for(words), {})
    rest, variables = split_assignments(past_transparent(unquoted(words)))
    if request := vllm_request(past_transparent(rest)):
        return Pasted(request, variables)
    is_wrapped = any(vllm_request(words[at:]) for at in range(1, len(words)) if words[at] == "vllm")
    if is_wrapped or (words[0] in CONTAINERS and "run" in words):
        raise InputError(f"this starts vLLM through {words[0]}. {USE_SCAN}")
    return Pasted(request_for(words), {})


def past_transparent(words: Sequence[str]) -> list[str]:
    return list(itertools.dropwhile(TRANSPARENT.__contains__, words))


def unquoted(words: Sequence[str]) -> Sequence[str]:
    """A whole command may have been given in quotes."""
    if "vllm serve " not in words[0]:
        return words
    try:
        return [*shlex.split(words[0].replace("\\\n", " ")), *words[1:]]
    except ValueError as error:
        raise InputError(f"the quoted command cannot be split into words: {error}") from None
