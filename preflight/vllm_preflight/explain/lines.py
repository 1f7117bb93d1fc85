"""Read a log of any size as lines of bounded length, without what terminals and collectors add."""

import codecs
import contextlib
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from vllm_preflight.errors import InputError
from vllm_preflight.textfile import reason

PIECE = 1 << 16
LONGEST_MESSAGE = 1 << 13
# Pasting turns the escape character into one of these, or drops it.
COLOUR = re.compile(
    r"(?:\x1b|\^\[|\\x1b|\\u001b|\\033|\\e|ESC|#033|\ufffd|\u241b|\u2190)\[[\d;]{0,20}[A-Za-z]"
    r"|\[\d[\d;]{0,20}m(?![\]s])"
)
COLLECTOR = re.compile(
    r"(?:> ?)*(?:[\w.-]+ +\| ?|\[pod/\S+\] ?|\w{3} +\d+ [\d:]{8} \S+ \S+\[\d+\]: ?|\d+: )?"
    r"(?:\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+) (?:std(?:out|err) [FP] )?)?"
)
MESSAGE_START = re.compile(r'\(\w+ pid=|(?:INFO|ERROR) \d|Traceback \(|File "|(?<!\S)[\w.]+Error: ')
TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0\u202f", "\"\"''  ")


class Line(NamedTuple):
    """A line, or a piece of a long one. Its pieces have the same number."""

    number: int
    text: str


def read(path: str) -> Iterator[Line]:
    try:
        with contextlib.ExitStack() as stack:
            data: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            if data.peek(2).startswith(b"\x1f\x8b"):
                data = gzip.GzipFile(fileobj=data)
            wide = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            encoding = "utf-16" if wide else "utf-8-sig"
            yield from pieces(io.TextIOWrapper(data, encoding, "replace", newline="\n"))
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read the log {path}: {reason(error)}") from None


def pieces(file: io.TextIOBase) -> Iterator[Line]:
    number, carried = 1, ""
    while text := file.readline(PIECE):
        text, carried = carried + text, ""
        if text.endswith("\n"):
            yield Line(number, text)
            number += 1
        elif len(text) < PIECE:
            carried = text
        else:
            # Cut between messages where there is such a place, so that none is torn in two.
            start = MESSAGE_START.search(text, len(text) - LONGEST_MESSAGE)
            cut = start.start() if start else len(text) - 256
            yield Line(number, text[:cut])
            carried = text[cut:]
    if carried:
        yield Line(number, carried)


def cleaned(text: str) -> list[str]:
    """The lines as vLLM wrote them. A JSON record or a redrawn progress bar holds several."""
    if text.startswith('{"'):
        with contextlib.suppress(ValueError, RecursionError):
            record = json.loads(text)
            keys = ("log", "message", "MESSAGE", "msg", "textPayload", "exc_info")
            text = "\n".join(str(record[key]) for key in keys if record.get(key)) or text
    if "last):\\n" in text:
        text = text.replace("\\n", "\n").replace('\\"', '"')
    text = COLOUR.sub("", text).replace("^M", "\r").replace("&quot;", '"')
    if not text.isascii():
        text = text.translate(TYPOGRAPHY)
    return [COLLECTOR.sub("", line, count=1) for line in text.splitlines() if line.strip()]
