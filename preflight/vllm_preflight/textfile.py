"""Read a file that a person wrote, however their editor or shell saved it."""

import codecs
import os
import stat

from vllm_preflight.errors import InputError

LIMIT = 16 << 20
WAIT_FOR_WRITER_MS = 500


def read_text(path: str | os.PathLike[str], what: str) -> str:
    try:
        data = read_bytes(path, LIMIT + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the {what} {path}: {reason(error)}") from None
    if len(data) > LIMIT:
        raise InputError(f"the {what} {path} is larger than {LIMIT >> 20} MiB")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: str | os.PathLike[str], most: int) -> bytes:
    """A pipe is read for as long as it has a writer, and is an error if it gets none."""
    if os.name != "posix":
        with open(path, "rb") as file:
            return file.read(most)
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        descriptor = file.fileno()
        silent = stat.S_ISFIFO(os.fstat(descriptor).st_mode) and not stirs(descriptor)
        os.set_blocking(descriptor, True)
        data = file.read(most)
    if silent and not data:
        raise OSError("it is a pipe that nothing writes to")
    return data


def stirs(pipe: int) -> bool:
    """Gives a writer that was started beside us the time to open its end."""
    import select

    watch = select.poll()
    watch.register(pipe, select.POLLIN)
    return bool(watch.poll(WAIT_FOR_WRITER_MS))


def reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)
