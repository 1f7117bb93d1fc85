"""The command's entry point."""

import gc
import sys


def main() -> None:
    # The process is short: collecting while it imports and parses, or as it exits, only costs time.
    gc.disable()
    from vllm_preflight.commands.dispatch import dispatch

    status = dispatch(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
