"""Tell whether a command starts vLLM, through whatever wraps it."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from vllm_preflight.launch.launch import Request
from vllm_preflight.scan import docker
from vllm_preflight.scan.found import Found, Site, count_in, known
from vllm_preflight.scan.image import Image, with_requirements

SHELLS = ("sh", "bash", "dash", "zsh", "ash")
WRAPPERS = re.compile(
    r"exec|env|nohup|sudo|time|timeout|nice|ionice|setsid|stdbuf|numactl|taskset|command|tini"
    r"|dumb-init|gosu|srun|mpirun|uvx?|poetry|pixi|pdm|conda|mamba|micromamba|nsys|screen"
    r"|vllm-preflight|opentelemetry-instrument|apptainer|singularity"
)
ENGINES = ("docker", "podman", "nerdctl", "nvidia-docker")
MODULES = {"vllm.entrypoints.openai.api_server": False, "vllm.entrypoints.cli.main": True}
TELLING = {"--tensor-parallel-size", "--max-model-len", "--gpu-memory-utilization"}
DEEPEST = 8


def launches(
    words: Sequence[str],
    site: Site,
    line: int,
    depth: int = 0,
    containers: dict[str, Site] | None = None,
) -> list[Found]:
    """`containers` holds those that the script has started by name, for `docker exec`."""
    if not words or depth > DEEPEST:
        return []
    program, rest = os.path.basename(words[0]), list(words[1:])
    if program == "vllm" or (not known(program) and "vllm" in program.lower()):
        asks_help = any(word in ("-h", "--help") or word.startswith("--help=") for word in rest)
        serves = rest[:1] == ["serve"] and not asks_help
        return [Found(Request("serve", None, tuple(rest[1:])), site, line)] if serves else []
    if (program.startswith("python") or not known(program)) and "-m" in rest[:-1]:
        module, *flags = rest[rest.index("-m") + 1 :]
        if module not in MODULES or "--help" in flags:
            return []
        if MODULES[module]:
            return launches(["vllm", *flags], site, line, depth)
        return [Found(Request("module", None, tuple(flags)), site, line)]
    if program in SHELLS or program == "eval":
        return in_shell(["-c", " ".join(rest)] if program == "eval" else rest, site, line, depth)
    if program in ENGINES:
        rest = rest[1:] if rest[:1] == ["container"] else rest
        containers = {} if containers is None else containers
        if rest[:1] == ["exec"]:
            inside, command = docker.execute(rest[1:], site, containers)
            return launches(command, inside, line, depth + 1)
        if rest[:1] in (["run"], ["create"]):
            image, inside, entrypoint, command = docker.run(rest[1:], site, containers)
            return in_container(image, entrypoint, command, inside, line, depth + 1)
    if program == "tmux":
        scripts = (word for word in rest if "vllm" in word and " " in word)
        return [one for text in scripts for one in in_shell(["-c", text], site, line, depth)]
    if program.endswith(".sh"):
        return in_script(words, site, line, depth)
    if WRAPPERS.fullmatch(program):
        return unwrapped(program, rest, site, line, depth)
    return []


def in_shell(words: list[str], site: Site, line: int, depth: int) -> list[Found]:
    for at, word in enumerate(words[:-1]):
        if re.fullmatch(r"-[a-z]*c[a-z]*", word):
            script, *arguments = words[at + 1 + (words[at + 1] == "--" and at + 2 < len(words)) :]
            return followed(script, arguments[1:], site, line, depth)
        if word.endswith(".sh"):
            return in_script(words[at:], site, line, depth)
    return in_script(words[-1:], site, line, depth) if words else []


def in_script(words: Sequence[str], site: Site, line: int, depth: int) -> list[Found]:
    """A script that a container runs. One that runs on the host is scanned by itself."""
    text = None if site.mounts is None else site.read(words[0])
    return followed(text, words[1:], site, line, depth) if text else []


def followed(
    script: str, arguments: Sequence[str], site: Site, line: int, depth: int
) -> list[Found]:
    from vllm_preflight.scan.shell import Shell

    return [replace(one, line=line) for one in Shell(site, arguments, depth).script(script)]


def unwrapped(wrapper: str, words: list[str], site: Site, line: int, depth: int) -> list[Found]:
    """A wrapper's own options are not known, so the command is the first tail that launches."""
    if wrapper in ("apptainer", "singularity"):
        site = replace(site, mounts={}, env_open=True)
    for at, word in enumerate(words):
        program = os.path.basename(word)
        if program in ("echo", "pip", "grep", "pkill", "pgrep"):
            break
        if not WRAPPERS.fullmatch(program) and (
            found := launches(words[at:], site, line, depth + 1)
        ):
            return found
        if match := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", word, re.DOTALL):
            site = site.with_env({match[1]: match[2]})
        elif re.match(r"--gres|--gpus|-G", word):
            site = replace(site, devices=count_in(re.split("[=:]", word)[-1]))
        elif wrapper in ("uv", "uvx"):
            site = with_requirements([word], site)
        elif word.startswith("--container-image"):
            site = replace(site, mounts={})
    return []


def in_container(
    image: Image,
    entrypoint: Sequence[str] | None,
    command: Sequence[str],
    site: Site,
    line: int,
    depth: int = 0,
) -> list[Found]:
    """With no `entrypoint`, the image's own is used."""
    if entrypoint is not None:
        return launches([*entrypoint, *command], site, line, depth)
    # Someone else's image of the same name may have been built without the entrypoint.
    if not (image.entrypoint and "vllm/" in image.name) and (
        found := launches(command, site, line, depth)
    ):
        return found
    if image.entrypoint:
        return launches([*image.entrypoint, *command], site, line, depth) if command else []
    nameless = not image.name or not known(image.repository)
    flags = {word.partition("=")[0].replace("_", "-") for word in command}
    if (
        ("vllm" in image.name.lower() or (nameless and "--model" in flags and TELLING & flags))
        and flags & {"--model", "--tensor-parallel-size"}
        and command[0].startswith("-")
    ):
        doubt = site.doubt or "the image's entrypoint is not known"
        return [Found(Request("module", None, tuple(command)), replace(site, doubt=doubt), line)]
    return []
