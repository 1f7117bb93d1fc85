"""One launch on one target, and what is read only once for it."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from vllm_preflight.launch.launch import Files, Request
from vllm_preflight.model.locate import Address, locate
from vllm_preflight.model.model import Model
from vllm_preflight.rehearsal.outcome import Deep
from vllm_preflight.target.target import Target

T = TypeVar("T")


class Shelf:
    """Opens models: the launch's own, and adapters and draft models that it names."""

    def __init__(self, target: Target, files: Files | None = None) -> None:
        self._env = target.env
        self._locate = files.open if files else locate
        self._models: dict[Address, Model] = {}

    def open(
        self,
        name: str,
        revision: str | None = None,
        download_dir: str | None = None,
        token: str | None = None,
    ) -> Model:
        address = Address(name, revision, download_dir, token)
        if address not in self._models:
            self._models[address] = self._locate(address, self._env)
        return self._models[address]


class Session:
    def __init__(self, request: Request, target: Target, deep: Deep | None = None) -> None:
        self.request, self.target, self.deep = request, target, deep
        self.shelf = Shelf(target, request.files)
        self._shared: dict[Hashable, Any] = {}

    def varied(self, request: Request | None = None, target: Target | None = None) -> "Session":
        """Another launch or target, for which no file is read again and nothing is rehearsed."""
        other = copy.copy(self)
        other.request, other.target = request or self.request, target or self.target
        other.deep = None
        return other

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._shared:
            self._shared[key] = make()
        made: T = self._shared[key]
        return made
