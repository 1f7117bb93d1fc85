"""The command line."""

import contextlib
import gc
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

import vllm_preflight
from vllm_preflight import api, discovery
from vllm_preflight.errors import InputError
from vllm_preflight.launch.launch import Interface, Request
from vllm_preflight.launch.secrets import masker
from vllm_preflight.report import FORMAT, Report
from vllm_preflight.target import live

NAME = "vllm-preflight"
# No option of ours is short, so click hands on `-tp` and `-O3` as they are.
PASS_THROUGH = {"ignore_unknown_options": True}
Command = Callable[..., int]
python_option = click.option("--python", metavar="PATH", help="Judge that interpreter's packages.")


def judging(command: Command) -> Command:
    """The options of every command that gives a report."""
    options = [
        click.argument("words", nargs=-1, type=click.UNPROCESSED),
        python_option,
        click.option(
            "--with",
            "supposed",
            metavar="NAME==VERSION",
            multiple=True,
            help="Suppose this version of a package, or of cann.",
        ),
        click.option("--gpus", metavar="8xH100", help="Suppose these devices."),
        click.option(
            "--target",
            "file",
            metavar="FILE",
            help="Judge the machine in this target file or `vllm collect-env` output.",
        ),
        click.option("--strict", is_flag=True, help="Fail on warnings too."),
        click.option(
            "--select", metavar="IDS", multiple=True, help="Run only these checks or areas."
        ),
        click.option(
            "--ignore", metavar="IDS", multiple=True, help="Leave out these checks or areas."
        ),
        click.option(
            "--format",
            "style",
            type=click.Choice(["text", "json"]),
            default="text",
            help="The report's form.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command(context_settings=PASS_THROUGH, options_metavar="")
@judging
@click.version_option(vllm_preflight.__version__, prog_name=NAME)
def check(
    words: tuple[str, ...],
    strict: bool,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    style: str,
    **machine: Any,
) -> int:
    """Say what will stop a vLLM launch, why, and how to fix it.

    \b
      vllm-preflight MODEL [vLLM flags]             a folder, a hub id or a .gguf file
      vllm-preflight vllm serve MODEL [vLLM flags]  or paste the whole command
      vllm-preflight describe                       print this machine as a target file
      vllm-preflight checks [ID]                    list the checks, or show one

    Exit status: 0 with no error, 1 with an error, 2 when there can be no report.
    """
    report = api.run(request_for(words), live.build(**machine), select, ignore)
    emit(json.dumps(report.to_dict(), indent=2) if style == "json" else as_text(report))
    return failed(report, strict)


def request_for(words: Sequence[str]) -> Request:
    interface: Interface = "command"
    if len(words) > 1 and os.path.basename(words[0]) == "vllm" and words[1] == "serve":
        interface, words = "serve", words[2:]
    elif len(words) > 2 and words[1] == "-m" and re.fullmatch(r"vllm\..*api_server", words[2]):
        interface, words = "module", words[3:]
    elif len(words) > 1 and words[0] == "serve" and not os.path.exists("serve"):
        interface, words = "serve", words[1:]
    return Request(interface, None, tuple(words))


@click.command(context_settings=PASS_THROUGH)
@judging
def hook(
    words: tuple[str, ...],
    strict: bool,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    style: str,
    **machine: Any,
) -> int:
    """The pre-commit hook: check each model folder that the changed files belong to."""
    from vllm_preflight.hook import deleted_files, model_folders, split

    flags, changed = split(words)
    target = live.build(**machine, hardware=False)
    ignore = ignore if machine["gpus"] or machine["file"] else (*ignore, "device", "host", "memory")
    reports = {
        folder: api.run(
            Request("hook", os.path.join(".", folder) if folder != "." else folder, tuple(flags)),
            target,
            select,
            ignore,
        )
        for folder in model_folders([*changed, *deleted_files()])
    }
    if style == "json":
        listed = [
            {**report.to_dict(), "file": folder, "line": None} for folder, report in reports.items()
        ]
        emit(json.dumps({"format": FORMAT, "reports": listed}, indent=2))
    elif reports:
        emit("\n\n".join(map(as_text, reports.values())))
    return any(failed(report, strict) for report in reports.values())


@click.command()
@python_option
@click.option("--momentary", is_flag=True, help="Include free memory and ports in use.")
def describe(python: str | None, momentary: bool) -> int:
    """Print this machine as a target file, for --target."""
    target = live.build(python=python)
    described = (target if momentary else live.without_momentary(target)).to_dict()
    emit(json.dumps(described, indent=2))
    if "vllm" not in target.packages:
        click.echo(
            f"{NAME}: no vLLM here, so no packages are described; "
            "name its interpreter with --python",
            err=True,
        )
    return 0


@click.command()
@click.argument("name", metavar="[ID|AREA]", required=False)
def checks(name: str | None) -> int:
    """List the checks, or show one's page."""
    from vllm_preflight import manual

    wanted = discovery.matching(name, "checks") if name else None
    rules = [rule for rule in discovery.installed_rules() if wanted is None or rule.id in wanted]
    if not rules:
        raise InputError(f"the area {name} has no checks")
    emit(f"{name}\n\n{manual.page(rules[0])}" if rules[0].id == name else manual.listing(rules))
    return 0


def failed(report: Report, strict: bool) -> bool:
    return report.verdict != "passes" if strict else not report.ok


def as_text(report: Report) -> str:
    import shutil

    from vllm_preflight.text import render

    terminal = sys.stdout.isatty()
    wanted = bool(os.environ.get("FORCE_COLOR")) or (terminal and os.environ.get("TERM") != "dumb")
    width = (
        min(shutil.get_terminal_size().columns, 100)
        if terminal or "COLUMNS" in os.environ
        else None
    )
    return render(report, colour=wanted and not os.environ.get("NO_COLOR"), width=width)


def emit(text: str) -> None:
    encoding = sys.stdout.encoding or "ascii"
    # A reader that has gone, such as `head`, does not change the verdict.
    with contextlib.suppress(BrokenPipeError):
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), color=True)


def main() -> None:
    # The process is short, and scanning the headers' many small objects would double its time.
    gc.disable()
    words = sys.argv[1:]
    commands = {"describe": describe, "checks": checks, "hook": hook}
    command, name = check, NAME
    if words and words[0] in commands:
        command, name, words = commands[words[0]], f"{NAME} {words[0]}", words[1:]
    if words == ["-h"] or len(sys.argv) == 1:
        click.echo(command.get_help(click.Context(command, info_name=name)), err=not words)
        sys.exit(0 if words else 2)
    try:
        sys.exit(int(command.main(words, name, standalone_mode=False)))
    except (InputError, click.ClickException) as error:
        from vllm_preflight.text import harmless

        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"{NAME}: {harmless(masker(request_for(words))(message))}", err=True)
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
