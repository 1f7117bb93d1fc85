"""Run launches in the target's interpreter, and leave nothing behind."""

import contextlib
import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from vllm_preflight.errors import Unknown
from vllm_preflight.rehearsal.outcome import Rehearsal, joined
from vllm_preflight.target import variables
from vllm_preflight.target.target import Target

SECONDS = 300
UNKNOWN_RAM_MIB, UNKNOWN_DEVICE_MIB = 1 << 22, 80 << 10
# The target has no vllm_preflight, and must not import from the folder that it is run in.
BOOTSTRAP = """
import sys
sys.path[:] = filter(None, sys.path)
import types
sys.modules["rehearsal"] = types.ModuleType("rehearsal")
sys.modules["rehearsal"].__path__ = [sys.argv.pop()]
import rehearsal.main
rehearsal.main.main()
"""
CACHES = (
    "TMPDIR", "VLLM_CACHE_ROOT", "HF_MODULES_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
)  # fmt: skip
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_USE_MODELSCOPE": "False",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "CRITICAL",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
Launches = Sequence[tuple[str, Sequence[str]]]
Progress = Callable[[str], None]


def machine_of(target: Target) -> dict[str, Any]:
    devices = target.visible_devices()
    if not target.capability:
        raise Unknown("only NVIDIA GPUs of a known kind are simulated (name them with --gpus)")
    return {
        "count": len(devices),
        "name": devices[0].name,
        "sm": target.capability,
        "memory": int(devices[0].total_mib or UNKNOWN_DEVICE_MIB) << 20,
        "ram": int(target.host.get("ram_mib") or UNKNOWN_RAM_MIB) << 20,
    }


def environment(target: Target, scratch: str) -> dict[str, str]:
    judged = variables.kept(os.environ)
    env = {name: value for name, value in os.environ.items() if name not in judged} | dict(
        target.env
    )
    visible = {name: value for name, value in env.items() if name not in variables.VISIBILITY}
    return visible | QUIET | dict.fromkeys(CACHES, scratch)


def rehearse(
    python: str,
    launches: Launches,
    target: Target,
    scratch: str,
    progress: Progress,
    seconds: int = SECONDS,
) -> list[Rehearsal]:
    job = {
        "machine": machine_of(target),
        "launches": launches,
        "scratch": scratch,
        "seconds": seconds,
    }
    progress("import")
    with subprocess.Popen(
        [python, "-c", BOOTSTRAP, os.path.join(os.path.dirname(__file__), "inside")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment(target, scratch),
        start_new_session=True,
    ) as process:

        def stop() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        assert process.stdin and process.stdout
        limit = threading.Timer(seconds * len(launches), stop)
        try:
            limit.start()
            with contextlib.suppress(BrokenPipeError), process.stdin as pipe:
                pipe.write(json.dumps(job).encode())
            found = list(outcomes(process.stdout, progress, seconds))
        finally:
            limit.cancel()
            stop()
    return [*found, *found[-1:] * len(launches)][: len(launches)]


def outcomes(lines: Iterable[bytes], progress: Progress, seconds: int) -> Iterator[Rehearsal]:
    """One for each launch that ended, and then one that stands for all that did not."""
    stage, expected = "import", 1
    ranks: list[Rehearsal] = []

    def outcome() -> Rehearsal:
        lost = Rehearsal(stage, fault=f"vLLM's process died, or took more than {seconds} s")
        return joined(ranks if len(ranks) >= expected else [*ranks, lost])

    for line in lines:
        try:
            event = dict(json.loads(line))
        except (ValueError, TypeError):
            continue  # a site hook may print before the output is redirected
        expected = event.get("ranks", expected)
        if "stage" in event:
            progress(stage := event["stage"])
        elif "result" in event:
            ranks.append(Rehearsal(**event["result"]))
        elif "ended" in event:
            yield outcome()
            stage, expected, ranks = "import", 1, []
    yield outcome()
