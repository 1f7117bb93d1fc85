"""Read a file that a person wrote, however their editor or shell saved it."""

import codecs
import os

from vllm_preflight.errors import InputError

LIMIT = 16 << 20


def read_text(path: str | os.PathLike[str], what: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(LIMIT + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the {what} {path}: {reason(error)}") from None
    if len(data) > LIMIT:
        raise InputError(f"the {what} {path} is larger than {LIMIT >> 20} MiB")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)
