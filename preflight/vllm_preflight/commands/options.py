"""The options that the commands share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from vllm_preflight.report import Report
from vllm_preflight.target import live
from vllm_preflight.target.target import Target

# No option of ours is short, so click hands on `-tp` and `-O3` as they are.
PASS_THROUGH = {"ignore_unknown_options": True}
python_option = click.option("--python", metavar="PATH", help="Judge that interpreter's packages.")


class Options(NamedTuple):
    python: str | None
    supposed: tuple[str, ...]
    gpus: str | None
    file: str | None
    strict: bool
    select: tuple[str, ...]
    ignore: tuple[str, ...]
    style: str

    def target(self, hardware: bool = True) -> Target:
        return live.build(
            python=self.python,
            supposed=self.supposed,
            gpus=self.gpus,
            file=self.file,
            hardware=hardware,
        )

    def failed(self, report: Report) -> bool:
        return report.verdict != "passes" if self.strict else not report.ok


def judging(function: Callable[..., int]) -> Callable[..., int]:
    """The options of every command that gives a report. It is called with its words and these."""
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

    @functools.wraps(function)
    def command(words: tuple[str, ...], **given: Any) -> int:
        shared = Options(*(given.pop(name) for name in Options._fields))
        return function(words, shared, **given)

    decorated: Callable[..., int] = command
    for option in reversed(options):
        decorated = option(decorated)
    return decorated
