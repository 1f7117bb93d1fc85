"""Cut shell text into simple commands. Their words keep their quotes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

CLOSERS = {"(": ")", "{": "}", '"': '"', "`": "`"}
OPERATOR = re.compile(r";;&?|&&|\|\||\|&|[;&|()\n]")
REDIRECTION = re.compile(r"(?:\d*(?:<<<|<<-?|>>|[<>]&|>\||[<>])|&>>?)[ \t]*")
BLANK = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
ARRAY = re.compile(r"\w+\+?=")


class Command(NamedTuple):
    words: tuple[str, ...]
    line: int
    before: str
    """The operator that precedes it."""
    after: str


def end_of_group(text: str, at: int) -> int:
    """The index after whatever closes the quote or bracket at `at`."""
    opener = text[at]
    if opener == "'":
        return text.find("'", at + 1) + 1 or len(text)
    at += 1
    while at < len(text) and text[at] != CLOSERS[opener]:
        if text[at] == "\\":
            at += 2
        elif text[at : at + 2] in ("$(", "${"):
            at = end_of_group(text, at + 1)
        elif opener == "(" and text[at] == "#" and text[at - 1].isspace():
            at = text.find("\n", at) + 1 or len(text)
        elif opener in "({" and text[at] in "'\"`" + opener:
            at = end_of_group(text, at)
        else:
            at += 1
    return min(at + 1, len(text))


def end_of_word(text: str, start: int) -> int:
    at = start
    while at < len(text):
        if text[at] == "\\":
            at += 2
        elif text[at : at + 2] in ("$(", "${"):
            at = end_of_group(text, at + 1)
        elif text[at] in "'\"`" or (text[at] == "(" and ARRAY.fullmatch(text, start, at)):
            at = end_of_group(text, at)
        elif text[at] in " \t\n;&|()<>":
            break
        else:
            at += 1
    return min(at, len(text))


def commands(text: str) -> Iterator[Command]:
    """Comments, redirections and here-documents are left out."""
    words: list[str] = []
    documents: list[str] = []
    at, line, first, before = 0, 1, 1, ""
    while at < len(text):
        start = at
        if match := BLANK.match(text, at):
            at = match.end()
        elif text.startswith("((", at):
            at, first = end_of_group(text, at), first if words else line
            words += ["let", "'" + " ".join(re.findall(r"\w+", text[start:at])) + "'"]
        elif match := REDIRECTION.match(text, at):
            at = end_of_word(text, match.end())
            if match[0].strip().lstrip("0123456789") in ("<<", "<<-"):
                documents.append(re.sub(r"""['"\\]""", "", text[match.end() : at]))
        elif match := OPERATOR.match(text, at):
            at = match.end()
            if words or match[0] != "\n":
                yield Command(tuple(words), first, before, match[0])
                words, before = [], match[0]
            while documents and match[0] == "\n":
                closing = re.compile(rf"(?m)^\t*{re.escape(documents.pop(0))}$").search(text, at)
                at = closing.end() if closing else len(text)
        else:
            at, first = end_of_word(text, at), first if words else line
            words.append(text[start:at])
        line += text.count("\n", start, at)
    if words:
        yield Command(tuple(words), first, before, "")
