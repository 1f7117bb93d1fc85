"""Reads a job from standard input, and writes one JSON event a line to standard output."""

import contextlib
import gc
import importlib
import json
import os
import signal
import sys

from . import driver, machine, start


def main() -> None:
    gc.disable()
    job = json.load(sys.stdin)
    events = os.dup(1)
    os.dup2(2, 1)
    setting_up = start.Rank(events, "")
    signal.alarm(job["seconds"])
    try:
        driver.replace_driver(job["scratch"])
        machine.simulate(**job["machine"])
        parser = start.server_parser()
    except BaseException as error:
        setting_up.end(error)
        os._exit(0)
    imports = os.path.join(job["scratch"], "imports")
    for number, (model, flags) in enumerate(job["launches"], 1):
        signal.alarm(0)
        if not (child := os.fork()):
            start.rehearse(start.Rank(events, model), parser, flags, job["seconds"])
            with open(imports, "w") as file:
                file.write(" ".join(list(sys.modules)))
            os._exit(0)
        os.waitpid(child, 0)
        setting_up.tell(ended=number)
        if number < len(job["launches"]):
            import_for_the_next(imports)
    os._exit(0)


def import_for_the_next(listing: str) -> None:
    with contextlib.suppress(OSError), open(listing) as file:
        for name in file.read().split():
            if name.startswith(("vllm.", "transformers.", "torch.")) and name not in sys.modules:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
