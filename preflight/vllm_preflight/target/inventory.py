from collections.abc import Sequence
from typing import Any, NamedTuple

from vllm_preflight.target.target import Device

TIME_LIMIT = 5.0


class Inventory(NamedTuple):
    devices: Sequence[Device] | None
    driver: dict[str, Any]
    unknown: str | None = None
    """Why the devices are unknown."""


def unknown(reason: str) -> Inventory:
    return Inventory(None, {}, reason)


def run_tool(*command: str) -> str | Inventory:
    """A vendor tool's output, or the unknown inventory that its failure leaves."""
    import subprocess
    import tempfile

    # A file, not a pipe: a child that the tool left behind would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL
            )
        except OSError as error:
            return unknown(f"{command[0]} cannot be run: {error.strerror}")
        try:
            status = process.wait(TIME_LIMIT)
        except subprocess.TimeoutExpired:
            process.kill()  # and no wait: a process stuck in a driver cannot be reaped
            return unknown(f"{command[0]} gave no answer in {TIME_LIMIT:g} s")
        output.seek(0)
        text = output.read(1 << 22).decode(errors="replace")
    return unknown(f"{command[0]} failed with status {status}") if status else text


def by_position(devices: Sequence[Device], numbers: Sequence[int]) -> list[Device]:
    """A list of visible devices ends at the first number that names none."""
    chosen = []
    for number in numbers:
        if not 0 <= number < len(devices):
            break
        chosen.append(devices[number])
    return chosen
