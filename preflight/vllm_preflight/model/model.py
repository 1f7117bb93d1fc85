import codecs
import json
import os
from typing import Any, Literal, NamedTuple

from vllm_preflight.errors import Unknown
from vllm_preflight.model.damage import Damage, impostor, unreadable
from vllm_preflight.model.headers import Header, read_header
from vllm_preflight.model.store import Store

JSON_LIMIT = 256 << 20
GLANCE = 4096


class Absence(NamedTuple):
    """Why a model's files are not at hand. vLLM can still reach an "elsewhere" model."""

    kind: Literal["missing", "elsewhere"]
    message: str
    fix: str


class Model:
    """A model's files. Each is read once, and only when a check asks."""

    def __init__(self, name: str, found: Store | Absence, gguf: str | None = None) -> None:
        self.name = name
        self.absence = found if isinstance(found, Absence) else None
        self.gguf = gguf
        """The file's name, where the launch names a GGUF checkpoint."""
        self._found = found
        self._documents: dict[str, Any] = {}
        self._headers: dict[str, Header | Damage] = {}

    @property
    def store(self) -> Store:
        if isinstance(self._found, Absence):
            raise Unknown("the model's files are not at hand")
        return self._found

    @property
    def names(self) -> frozenset[str]:
        return self.store.names

    def path(self, name: str) -> str:
        """A file's name as the user would write it."""
        return os.path.join(self.name, name)

    def has(self, name: str) -> bool:
        return self.store.has(name)

    def lacks(self, *names: str) -> bool:
        """Whether vLLM would find none of these. Use it before blaming a missing file."""
        return not any(map(self.has, names)) and all(map(self.store.lacks, names))

    def json(self, name: str) -> Any:
        """A JSON file's value, or None if there is no such file. A damaged file skips the check."""
        if self.damage(name):
            raise Unknown(f"{name} cannot be read")
        return self._documents[name]

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON object; empty if there is no such file."""
        document = self.json(name)
        return document if isinstance(document, dict) else {}

    def damage(self, name: str) -> Damage | None:
        """What keeps a JSON file from being parsed."""
        if name not in self._documents:
            self._documents[name] = self._parse(name) if self.has(name) else None
        document = self._documents[name]
        return document if isinstance(document, Damage) else None

    def head(self, name: str, size: int = 4096) -> bytes | Damage:
        """A file's first bytes."""
        try:
            with self.store.open(name) as (file, _):
                return file.read(size)
        except OSError as error:
            return unreadable(error)

    def header(self, name: str) -> Header | Damage:
        """The tensors in a safetensors file; none if there is no such file."""
        if name not in self._headers:
            self._headers[name] = read_header(self.store, name) if self.has(name) else {}
        return self._headers[name]

    def glance(self, name: str) -> Damage | None:
        """Damage that shows at the two ends of a file that is too large to parse on every run."""
        if not self.has(name):
            return None
        try:
            with self.store.open(name) as (file, size):
                start = file.read(GLANCE)
                file.seek(max(size - GLANCE, 0))
                end = file.read(GLANCE)
        except OSError as error:
            return unreadable(error)
        if (found := impostor(start)) or not name.endswith(".json"):
            return (
                found if not start.startswith(codecs.BOM_UTF8) or name.endswith(".json") else None
            )
        looks_whole = start.lstrip().startswith(b"{") and end.rstrip().endswith(b"}")
        return None if looks_whole and size > GLANCE else self.damage(name)

    def _parse(self, name: str) -> Any:
        try:
            with self.store.open(name) as (file, size):
                if size > JSON_LIMIT:
                    return Damage(f"is {size >> 20:,} MiB, too large to be what its name says")
                data = file.read(size)
            return impostor(data[:512]) or json.loads(data.decode())
        except OSError as error:
            return unreadable(error)
        except json.JSONDecodeError as error:
            fix = "Mend it there, or download the file again."
            return Damage(
                f"is not valid JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, "
                f"column {error.colno}",
                fix,
            )
        except RecursionError:
            return Damage("is nested too deeply to be parsed")
        except ValueError as error:
            return Damage(f"is not valid JSON in UTF-8: {error}")
