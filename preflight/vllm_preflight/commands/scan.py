import gc
import os
from dataclasses import replace

import click

from vllm_preflight.commands import NAME
from vllm_preflight.commands.options import Options, judging
from vllm_preflight.commands.output import Placed, show_all
from vllm_preflight.errors import InputError
from vllm_preflight.launch.launch import Request
from vllm_preflight.launch.secrets import masker
from vllm_preflight.scan import files, verdict
from vllm_preflight.target import live
from vllm_preflight.target.target import Target
from vllm_preflight.text import harmless


@click.command(options_metavar="[options]")
@judging
@click.option("--model", metavar="PATH", help="Stands in for a model that cannot be found here.")
def command(words: tuple[str, ...], options: Options, model: str | None) -> int:
    """Check each vLLM launch in the files and folders that WORDS name. Nothing is run.

    It reads vLLM config YAML, Compose files, Dockerfiles, Kubernetes manifests, production-stack
    values, shell and Slurm scripts, systemd units and Python files.
    """
    if not words:
        raise InputError("name the files or folders to scan, such as `scan compose.yaml`")
    if model is not None and not os.path.exists(os.path.expanduser(model)):
        raise InputError(f"--model takes a folder or a .gguf file, and there is no {model}")
    # A tree may hold many launches, each with its own model's headers.
    gc.enable()
    given, reports, unread = described(options), [], False
    listed = (
        path for word in words for path in (files.under(word) if os.path.isdir(word) else [word])
    )
    for path in dict.fromkeys(listed):
        try:
            launches = files.launches_in(path)
        except InputError as error:
            tell(str(error))
            unread |= path in words
            continue
        for found in launches:
            report = verdict.judge(found, given, model, options.select, options.ignore)
            reports.append(Placed(report, path, found.line))
    if not reports and unread:
        return 2
    if not reports:
        tell("no vLLM launch was found")
    show_all(reports, options.style)
    return 2 if unread else any(options.failed(placed.report) for placed in reports)


def described(options: Options) -> Target:
    """Only what the options say: the machine that scans is seldom the one that launches."""
    if options.file:
        return options.target()
    if options.python:
        return replace(options.target(hardware=False), env={})
    target = live.with_pins(Target(), dict(map(live.parse_pin, options.supposed)))
    return live.with_gpus(target, options.gpus) if options.gpus else target


def tell(message: str) -> None:
    click.echo(f"{NAME}: {harmless(masker(Request('command', None))(message))}", err=True)
