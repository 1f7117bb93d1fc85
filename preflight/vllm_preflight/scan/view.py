"""A launch's files as seen from this machine. What is not here is unknown, and never missing."""

import os
from collections.abc import Mapping
from typing import NoReturn

from vllm_preflight.errors import InputError, Unknown
from vllm_preflight.launch.launch import UNKNOWN
from vllm_preflight.model.locate import HUB_ID, Address, locate
from vllm_preflight.model.model import Absence, Model
from vllm_preflight.scan.found import Site, known

MODEL_FILES = (
    "config.json",
    "params.json",
    ".safetensors",
    ".bin",
    ".pt",
    ".gguf",
    "tokenizer.json",
)


class Unseen(Model):
    """Skips every check that asks about it, even whether it exists."""

    def __init__(self, name: str, reason: str) -> None:
        self._reason = reason
        super().__init__(name, Absence("elsewhere", reason, ""))

    @property
    def absence(self) -> NoReturn:
        raise Unknown(self._reason)

    @absence.setter
    def absence(self, _: Absence | None) -> None:
        pass

    @property
    def store(self) -> NoReturn:
        raise Unknown(self._reason)


class View:
    def __init__(self, site: Site, model: str = "", stand_in: str | None = None) -> None:
        self.site, self.model, self.stand_in = site, model, stand_in

    def path(self, name: str) -> str:
        if path := self.site.here(name):
            return path
        raise Unknown(f"{name} cannot be found from here")

    def open(self, address: Address, env: Mapping[str, str]) -> Model:
        name = address.name
        path, own = self.site.here(name), name == self.model
        address = address._replace(
            download_dir=address.download_dir and self.site.here(address.download_dir)
        )
        model = None
        if path and holds_model(path):
            model = locate(Address(os.path.abspath(path)), {})
        elif own and self.stand_in:
            model = locate(Address(self.stand_in), {})
        elif HUB_ID.fullmatch(name) and not path and not os.path.lexists(name):
            model = on_hub(address, env)
        if model is None:
            hint = " (name a copy with --model)" if own else ""
            return Unseen(name, f"{name.replace(UNKNOWN, '')} cannot be found from here{hint}")
        # Findings and the suggested command speak of the launch's own path.
        model.name = name
        return model


def holds_model(path: str) -> bool:
    """A folder that the launch is yet to fill, such as an empty mount point, does not."""
    try:
        return os.path.isfile(path) or any(name.endswith(MODEL_FILES) for name in os.listdir(path))
    except OSError:
        return False


def on_hub(address: Address, env: Mapping[str, str]) -> Model | None:
    """The launch may have a token or a cache that this machine lacks, so a refusal says nothing."""
    if not known(address.revision or ""):
        return None
    try:
        model = locate(address, env)
    except (InputError, Unknown):
        return None
    return None if model.absence else model
