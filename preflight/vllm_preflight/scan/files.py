"""Choose the files to read, and the reader for each."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vllm_preflight.errors import InputError
from vllm_preflight.scan import dockerfile, python, shell, systemd
from vllm_preflight.scan.found import Found, Site
from vllm_preflight.textfile import read_text

KINDS = {
    "python": r".*\.py",
    "yaml": r".*\.ya?ml(\.(j2|tpl|template))?",
    "shell": r".*\.(sh|bash|zsh|slurm|sbatch|sl|job|pbs)",
    "systemd": r".*\.service",
    "dockerfile": r"(docker|container)file([.-].*)?|.*\.(docker|container)file",
}
SIGNS = {
    "python": r"\A#!.*python|^(from|import) vllm\b",
    "shell": r"\A#!.*sh\b|^#SBATCH",
    "dockerfile": r"^FROM \S",
    "systemd": r"^\[Service\]",
    "yaml": r"""^(services|apiVersion|servingEngineSpec|model):|\A\s*\{\s*\"""",
}
WORTH_READING = re.compile(
    r"(?im)vllm|^services:|InferenceService|servingEngineSpec|^[\"']?(\w+[-_])+\w+[\"']? *:"
)
PASSED_OVER = ("node_modules", "site-packages", "__pycache__")


def kind_by_name(path: str) -> str | None:
    name = os.path.basename(path).lower()
    return next((kind for kind, pattern in KINDS.items() if re.fullmatch(pattern, name)), None)


def under(folder: str) -> Iterator[str]:
    """Hidden folders and installed packages are passed over."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(n for n in folders if n[0] != "." and n not in PASSED_OVER)
        for path in (os.path.normpath(os.path.join(parent, name)) for name in sorted(names)):
            if os.path.isfile(path) and (kind_by_name(path) or is_script(path)):
                yield path


def is_script(path: str) -> bool:
    if os.path.splitext(path)[1] or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def launches_in(path: str) -> list[Found]:
    text = read_text(path, "launch file")
    signs = (kind for kind, sign in SIGNS.items() if re.search(sign, text, re.MULTILINE))
    kind = kind_by_name(path) or next(signs, "shell")
    host = Site(os.path.dirname(path) or ".")
    try:
        found = list(read(kind, text, path, host))
    except (InputError, RecursionError) as error:
        # A broken file that says nothing of vLLM is someone else's concern.
        if not re.search(r"(?i)vllm|InferenceService|tensor.parallel", path + text):
            return []
        why = error if isinstance(error, InputError) else "it is nested too deeply"
        raise InputError(f"cannot read the launch file {path}: {why}") from None
    distinct = [one for at, one in enumerate(found) if one not in found[:at]]
    return sorted(distinct, key=lambda one: one.line)


def read(kind: str, text: str, path: str, host: Site) -> Iterable[Found]:
    if kind == "yaml":
        return in_yaml(text, path, host) if WORTH_READING.search(path + "\n" + text) else []
    if kind != "dockerfile" and not re.search(r"(?i)vllm|tensor.parallel", text):
        return []
    readers = {"python": python, "shell": shell, "systemd": systemd, "dockerfile": dockerfile}
    found: Iterable[Found] = readers[kind].read(text, host)
    return found


def in_yaml(text: str, path: str, host: Site) -> Iterator[Found]:
    from vllm_preflight.scan import compose, documents, kubernetes, production_stack, vllm_config

    plain, dropped = documents.without_templates(text)
    if dropped:
        host = replace(host, doubt="the file is a template")
    try:
        loaded = documents.load(plain)
    except InputError:
        if dropped:
            return
        raise
    yield from kubernetes.read([one for one in loaded if "kind" in one], host)
    if any("services" in one for one in loaded):
        yield from compose.read(plain, host)
    for one in loaded:
        yield from production_stack.read(one, host)
    if len(loaded) == 1:
        yield from vllm_config.read(loaded[0], text, path, host)
