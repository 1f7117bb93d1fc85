"""One line on the terminal that says what a slow step waits for. The API never turns it on."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

ERASE_LINE = "\r\x1b[K"
wanted = ContextVar("wanted", default=False)


def show_on_terminal() -> None:
    wanted.set(bool(sys.stderr and sys.stderr.isatty()) and os.environ.get("TERM") != "dumb")


def write(text: str) -> None:
    if wanted.get():
        with contextlib.suppress(OSError):
            print(ERASE_LINE + text, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def step(label: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yields a function to call as each of the `total` parts is done."""
    done = 0

    def advance() -> None:
        nonlocal done
        done += 1
        write(f"{label}: {done} of {total}")

    write(f"{label}: 0 of {total}" if total else f"{label}...")
    try:
        yield advance
    finally:
        write("")
