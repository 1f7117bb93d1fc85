"""The facts that checks ask for by name. Each is collected once, and only when asked for."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from vllm_preflight.catalog import transformers
from vllm_preflight.catalog.release import Release, all_releases
from vllm_preflight.errors import InputError, Irrelevant, Unknown
from vllm_preflight.launch import argv, keywords
from vllm_preflight.launch.launch import UNKNOWN, Files, Launch, Request
from vllm_preflight.memory.estimate import Memory, estimate
from vllm_preflight.model import architecture, checkpoint, config, length, precision, serving
from vllm_preflight.model.defaults import defaults_for
from vllm_preflight.model.locate import Address, locate
from vllm_preflight.model.model import Model
from vllm_preflight.model.weights import Weights
from vllm_preflight.rehearsal.outcome import Deep, Rehearsal
from vllm_preflight.target.target import Target

T = TypeVar("T")
NAMES = (
    "vllm",
    "target",
    "transformers",
    "launch",
    "model",
    "config_model",
    "tokenizer",
    "config_file",
    "config",
    "architecture",
    "checkpoint",
    "weights",
    "serving",
    "precision",
    "limit",
    "memory",
    "shelf",
    "rehearsal",
)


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
    """What the releases of one run share. Equal facts are one object, to be judged once."""

    def __init__(self, request: Request, target: Target, deep: Deep | None = None) -> None:
        self.request, self.target, self.deep = request, target, deep
        self.shelf = Shelf(target, request.files)
        self._launches: list[Launch] = []
        self._shared: dict[Hashable, Any] = {}

    def with_request(self, request: Request) -> "Session":
        """Another launch on the same machine, which reads no file again."""
        other = copy.copy(self)
        other.request, other._launches, other.deep = request, [], None
        return other

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._shared:
            self._shared[key] = make()
        made: T = self._shared[key]
        return made

    def one_of(self, launch: Launch) -> Launch:
        if (same := next(filter(launch.same_as, self._launches), None)) is None:
            self._launches.append(launch)
        return same or launch


class Facts:
    """The facts of one launch on one release."""

    def __init__(self, session: Session, vllm: Release) -> None:
        self._session = session
        self.vllm, self.target = vllm, session.target
        self._known: dict[str, Any] = {"vllm": vllm, "target": self.target, "shelf": session.shelf}

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            if name not in NAMES:
                raise TypeError(f"there is no fact {name!r}; the facts are {', '.join(NAMES)}")
            try:
                self._known[name] = getattr(self, f"_{name}")()
            except (Unknown, Irrelevant) as reason:
                self._known[name] = reason
        fact = self._known[name]
        if isinstance(fact, Exception):
            raise fact.with_traceback(None)
        return fact

    def get(self, name: str) -> Any:
        try:
            return self[name]
        except (Unknown, Irrelevant):
            return None

    def quietly(self, name: str) -> Any:
        """A fact for the report itself. If it breaks, the checks that need it have said so."""
        try:
            return self.get(name)
        except InputError:
            raise
        except Exception:
            return None

    def _transformers(self) -> transformers.Transformers:
        found = transformers.beside(self.vllm, self.target.packages.get("transformers"))
        return self._session.once(("transformers", found), lambda: found)

    def _launch(self) -> Launch:
        request = self._session.request
        parser = argv.Parser(request, self.vllm)
        parser.parse()
        values, refusals = keywords.read(request.keywords, self.vllm)
        given = {keyword: value for keyword, value in values.items() if value is not None}
        if request.interface == "api" and given.get("model_tag"):
            given["model"] = given["model_tag"]
        launch = Launch(
            request.interface, parser.values | given, parser.refusals + refusals, request.files
        )
        return self._session.one_of(launch)

    def _open(self, name: str, revision_keyword: str = "revision") -> Model:
        launch: Launch = self["launch"]

        def text(keyword: str, unreadable: str | None = None) -> str | None:
            return (launch.text(keyword) or None) if launch.usable(keyword) else unreadable

        untold = UNKNOWN if self._session.request.files else None
        revision = text(revision_keyword, untold) or text("revision", untold)
        return self._session.shelf.open(name, revision, text("download_dir"), text("hf_token"))

    def _model(self) -> Model:
        if not self["launch"].model:
            raise InputError("no model was given: name a folder, a hub id or a .gguf file")
        return self._open(self["launch"].model)

    def _config_model(self) -> Model:
        name = self["launch"].text("hf_config_path")
        return self._open(name) if name else self["model"]

    def _tokenizer(self) -> Model:
        launch: Launch = self["launch"]
        if launch.get("skip_tokenizer_init") or (
            self["model"].gguf and not launch.text("tokenizer")
        ):
            raise Irrelevant
        return self._open(launch.text("tokenizer", launch.model), "tokenizer_revision")

    def _config_file(self) -> str:
        return config.config_file(self["config_model"], self["launch"], self.vllm)

    def _config(self) -> config.Config:
        model, launch, beside = self["config_model"], self["launch"], self["transformers"]
        origin = config.Origin(
            self["config_file"], self.vllm >= "0.11.1", self.vllm >= "0.12.0" and beside.major < 5
        )
        return self._session.once(
            ("config", launch, origin, beside.major),
            lambda: config.read_config(
                model, launch, origin, lambda name: defaults_for(name, beside, self.target)
            ),
        )

    def _checkpoint(self) -> checkpoint.Checkpoint:
        model, launch = self["model"], self["launch"]
        selection = checkpoint.select(model, launch, self.vllm)
        return self._session.once(
            ("checkpoint", model, selection),
            lambda: checkpoint.Checkpoint(model, selection, launch.interface == "hook"),
        )

    def _weights(self) -> Weights:
        found: checkpoint.Checkpoint = self["checkpoint"]
        weights = found.weights
        return self._session.once(("weights", self["model"], *found.files), lambda: weights)

    def _architecture(self) -> architecture.Architecture:
        found = architecture.look_up(
            self["config"], self["launch"], self.vllm, self["transformers"]
        )
        return self._session.once(("architecture", found), lambda: found)

    def _serving(self) -> serving.Serving:
        found = serving.resolve(
            self["architecture"], self["model"], self["config"], self["launch"], self.vllm
        )
        return self._session.once(("serving", found), lambda: found)

    def _precision(self) -> precision.Precision:
        found = precision.resolve(self["config"], self["launch"], self.vllm, self.target)
        return self._session.once(("precision", found), lambda: found)

    def _limit(self) -> length.Limit:
        found = length.derive_limit(
            self["model"], self["config"], self["launch"], self["serving"], self.vllm
        )
        return self._session.once(("limit", found), lambda: found)

    def _rehearsal(self) -> Rehearsal:
        if not (deep := self._session.deep):
            raise Irrelevant
        from vllm_preflight.rehearsal.prepare import rehearse_launch

        if "vllm" not in self.target.packages:
            raise Unknown("no vLLM is installed or named (see --python and --with)")
        return rehearse_launch(deep, self._session.request, self["model"], self.target, self.vllm)

    def _memory(self) -> Memory:
        self.target.visible_devices()
        found = estimate(
            self["config"],
            self["weights"],
            self["launch"],
            self["serving"],
            self["precision"],
            self.get("limit"),
            self.target,
            self.vllm
            if "vllm" in self.target.packages
            else all_releases()[-1],  # figures assume the newest
        )
        return self._session.once(("memory", found), lambda: found)
