"""Replace variables and remove quotes, as a shell would where the file gives the values."""

import os
import re
from collections.abc import Mapping

from vllm_preflight.scan.found import known, unknown
from vllm_preflight.scan.lexer import end_of_group

Value = str | tuple[str, ...]
NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?!$]")
BRACED = re.compile(r"(\w+|[@*])(\[[^\]]*\])?(?:(:?)([-=+?])(.*))?", re.DOTALL)
OWN_FOLDER = re.compile(
    r"""dirname (?:-- )?"?\$(?:0|\{0\}|\{?BASH_SOURCE(?:\[0\])?\}?)"?"""
    r"""|cd (?:-- )?"?\$\( ?dirname [^()]*(?:\$0|BASH_SOURCE)[^()]*\)"?"""
    r"[ \d&>]*(?:/dev/null)?[ \d&>]*pwd"
)
LONGEST = 1 << 16


class Words(tuple[str, ...]):
    """Already split, and not to be split again."""


class Scope:
    """With `open_ended`, a variable that is not here may be set, so its default does not count."""

    def __init__(
        self, values: Mapping[str, Value], open_ended: bool = False, folder: str | None = None
    ) -> None:
        self.values, self.open_ended, self.folder = dict(values), open_ended, folder

    def text(self, text: str, escape: str = "$$") -> str:
        """Variables replaced and quotes kept, as in a Compose file or a Dockerfile."""
        parts, at = [], 0
        while at < len(text):
            if text.startswith(escape, at):
                part, at = "$", at + 2
            elif text[at] == "$" and re.match(r"[{A-Za-z_]", text[at + 1 : at + 2]):
                value, at = self._dollar(text, at, quotes=False)
                part = joined(value)
            else:
                part, at = text[at], at + 1
            parts.append(part)
        return "".join(parts)

    def word(self, raw: str) -> str:
        """As on the right of an assignment, where nothing is split."""
        return " ".join(self.words(raw, split=False))

    def words(self, raw: str, split: bool = True, blanks: bool = False) -> list[str]:
        fields: list[str | None] = [None]
        at, quoted, emptied = 0, False, False

        def add(text: str) -> None:
            fields[-1] = (fields[-1] or "") + text

        while at < len(raw):
            char, following = raw[at], raw[at + 1 : at + 2]
            if char == "\\" and (not quoted or following in '$`"\\\n'):
                if following != "\n":
                    add(following)
                at += 2
            elif char == "'" and not quoted:
                end = end_of_group(raw, at)
                add(raw[at + 1 : end - 1])
                at = end
            elif blanks and char.isspace() and not quoted:
                fields.append(None)
                at += 1
            elif char == '"':
                if quoted and not emptied:
                    add("")
                quoted, at, emptied = not quoted, at + 1, False
            elif char in "$`" and not (quoted and raw[at : at + 2] in ('$"', "$'")):
                value, at = self._dollar(raw, at, quotes=True, loose=not quoted)
                emptied = value == ()
                if split and not quoted and not isinstance(value, Words):
                    value = tuple(re.split(r"[ \t\n]+", joined(value)))
                for number, piece in enumerate((value,) if isinstance(value, str) else value):
                    if number:
                        fields.append(None)
                    if piece or quoted:
                        add(piece)
            else:
                add(char)
                at += 1
        return [field for field in fields if field is not None]

    def _operand(self, text: str, quotes: bool, loose: bool) -> Value:
        """The default in `${NAME:-text}`. Where it is `loose`, its own quotes decide the words."""
        if loose:
            return Words(self.words(text, blanks=True))
        return self.word(f'"{text}"') if quotes else self.text(text)

    def _dollar(self, text: str, at: int, quotes: bool, loose: bool = False) -> tuple[Value, int]:
        opening = at if text[at] == "`" else at + 1
        if text[opening : opening + 1] in ("(", "{", "`", "'"):
            end = end_of_group(text, opening)
            inner = text[opening + 1 : end - 1]
            if text[opening] == "'":
                return unknown("...") if "\\" in inner else inner, end
            return self._braced(inner, quotes, loose) if text[opening] == "{" else self._output(
                inner
            ), end
        if match := NAME.match(text, at + 1):
            return self._braced(match[0], quotes), match.end()
        return "$", at + 1

    def _output(self, command: str) -> str:
        if command.strip() == "pwd":
            return joined(self.values.get("PWD", unknown("PWD")))
        if self.folder is not None and OWN_FOLDER.fullmatch(command.strip()):
            return os.path.abspath(self.folder)
        return unknown("...")

    def _braced(self, inner: str, quotes: bool, loose: bool = False) -> Value:
        if not (match := BRACED.fullmatch(inner)):
            return unknown(inner)
        name, index, colon, operator, other = match.groups()
        value = self.values.get(name)
        if value is None:
            set_elsewhere = self.open_ended or name.startswith("SLURM_")
            if operator not in ("-", "=") or (set_elsewhere and not name.isdecimal()):
                return unknown(name)
        elif len(joined(value)) > LONGEST or index not in (None, "[@]", "[*]"):
            return unknown(name)
        elif isinstance(value, tuple) and index != "[@]" and name != "@":
            value = joined(value if index or name == "*" else value[:1])
        missing = value is None or (bool(colon) and not value)
        if operator == "+" and not known(joined(value or "")):
            return unknown(name)
        if (operator in ("-", "=") and missing) or (operator == "+" and not missing):
            value = self._operand(other, quotes, loose)
            if operator == "=":
                self.values[name] = joined(value)
            return value
        return "" if value is None or operator == "+" else value


def joined(value: Value) -> str:
    return value if isinstance(value, str) else " ".join(value)
