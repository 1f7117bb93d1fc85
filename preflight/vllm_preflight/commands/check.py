import click

import vllm_preflight
from vllm_preflight import api
from vllm_preflight.commands import NAME
from vllm_preflight.commands.options import PASS_THROUGH, Options, judging
from vllm_preflight.commands.output import show
from vllm_preflight.launch.command_line import request_for


@click.command(context_settings=PASS_THROUGH, options_metavar="")
@judging
@click.version_option(vllm_preflight.__version__, prog_name=NAME)
def command(words: tuple[str, ...], options: Options) -> int:
    """Say what will stop a vLLM launch, why, and how to fix it.

    \b
      vllm-preflight MODEL [vLLM flags]             a folder, a hub id or a .gguf file
      vllm-preflight vllm serve MODEL [vLLM flags]  or paste the whole command
      vllm-preflight describe                       print this machine as a target file
      vllm-preflight checks [ID]                    list the checks, or show one

    Exit status: 0 with no error, 1 with an error, 2 when there can be no report.
    """
    report = api.run(request_for(words), options.target(), options.select, options.ignore)
    show(report, options.style)
    return options.failed(report)
