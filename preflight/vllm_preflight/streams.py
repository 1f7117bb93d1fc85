"""Open what a person names as input: a file, a pipe, or `-` for standard input."""

import codecs
import contextlib
import gzip
import io
import os
import select
import stat
import zlib
from collections.abc import Iterator
from typing import Any

from vllm_preflight.errors import InputError
from vllm_preflight.textfile import reason

STANDARD_INPUT = "-"
GZIP_MARK = b"\x1f\x8b"
WRITER_SECONDS = 0.5


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@contextlib.contextmanager
def open_text(path: str, what: str, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """UTF-8 or UTF-16, gzipped or not. Any failure while it is open becomes an InputError."""
    try:
        with open_bytes(path) as file:
            data: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_MARK else file
            wide = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            yield io.TextIOWrapper(data, "utf-16" if wide else "utf-8-sig", "replace", newline)
    except (OSError, ValueError, EOFError, zlib.error) as error:
        place = "on standard input" if path == STANDARD_INPUT else path
        raise InputError(f"cannot read the {what} {place}: {reason(error)}") from None


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[io.BufferedReader]:
    if path == STANDARD_INPUT:
        with open(0, "rb", closefd=False) as file:
            if not file.isatty():
                refuse_device(file)
            yield file
        return
    # A named pipe would block the opening until something writes to it.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        refuse_device(file)
        os.set_blocking(file.fileno(), True)
        if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
            select.select([file], [], [], WRITER_SECONDS)
            if not file.peek(1):
                raise OSError("it is a pipe that nothing writes to")
        yield file


def refuse_device(file: io.BufferedReader) -> None:
    status = os.fstat(file.fileno())
    is_device = stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)
    if is_device and not os.path.samestat(status, os.stat(os.devnull)):
        raise OSError("it is a device, not a file")
