"""The command line."""

import gc
import importlib
import sys

import click

from vllm_preflight.commands import NAME
from vllm_preflight.errors import InputError
from vllm_preflight.launch.command_line import request_for
from vllm_preflight.launch.secrets import masker

SUBCOMMANDS = ("exec", "scan", "explain", "matrix", "describe", "checks", "hook")


def main() -> None:
    # The process is short, and scanning the headers' many small objects would double its time.
    gc.disable()
    words = sys.argv[1:]
    chosen, name = "check", NAME
    if words and words[0] in SUBCOMMANDS:
        chosen, name, words = words[0], f"{NAME} {words[0]}", words[1:]
    command = importlib.import_module(f"vllm_preflight.commands.{chosen}").command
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
