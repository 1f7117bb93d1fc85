"""How a release would serve a model: with which class, and as what."""

from typing import Literal, NamedTuple

from vllm_preflight.catalog.release import Release
from vllm_preflight.errors import Unknown
from vllm_preflight.launch.launch import Launch
from vllm_preflight.model.architecture import Architecture
from vllm_preflight.model.config import Config
from vllm_preflight.model.model import Model

CONVERT_BY_TASK = {
    "embed": "embed",
    "embedding": "embed",
    "reward": "embed",
    "classify": "classify",
    "score": "classify",
}
POOLING_MODULES = (
    "sentence_transformers.models.Pooling",
    "sentence_transformers.sentence_transformer.modules.pooling.Pooling",
)
BACKEND_TRAITS = frozenset(
    {
        "backend",
        "refuses_extra_layers",
        "refuses_foreign",
        "generate",
        "head",
        "lora",
        "pipeline",
        "splits_vocabulary",
        "tracks_weights",
    }
)


class Serving(NamedTuple):
    architecture: str
    """The name in vLLM's registry; for a fallback, the name in the config."""
    traits: frozenset[str]
    """What that class supports and how it is built; docs/catalog.md lists the words."""
    fallback: bool
    """Whether vLLM has no entry for the architecture, and turns to its Transformers backend."""
    runner: Literal["generate", "pooling"]
    convert: str
    """"embed" or "classify" where an adapter makes a pooling model of the class, else "none"."""


def has_pooling_module(model: Model, vllm: Release) -> bool:
    modules = model.json("modules.json")
    kinds = (
        [str(m.get("type")) for m in modules if isinstance(m, dict)]
        if isinstance(modules, list)
        else []
    )
    return any(kind in POOLING_MODULES[: 2 if vllm >= "0.30.0" else 1] for kind in kinds)


def resolve(
    architecture: Architecture, model: Model, config: Config, launch: Launch, vllm: Release
) -> Serving:
    names, entry, backend = architecture
    if not names or not (entry or backend):
        raise Unknown("this vLLM has no class for the architecture")
    # An entry under a related name wins over the backend only when the model is converted.
    fallback = (
        backend and entry not in names and (entry is None or architecture.implied_convert == "none")
    )
    listed = "backend" if fallback or not entry else vllm.lookup("architectures", entry)
    if listed is None:
        raise Unknown("the catalog does not describe this vLLM's class for the architecture")
    traits = frozenset(listed.split())
    if "backend" in traits or launch.text("model_impl") == "transformers":
        # From 0.35.0 the backend fuses and splits the layers of a listed family by its plan.
        fused = (
            {"splits_kv", "splits_mlp"}
            if "backend" in traits
            and not fallback
            and vllm >= "0.35.0"
            and config.text.get("has_tp_plan")
            else set()
        )
        nested = {"multimodal"} if config.text.stated is not config.stated else set()
        traits = BACKEND_TRAITS | fused | nested
    pools = "pooling" in traits and ("generate" not in traits or vllm >= "0.10.1")
    own_generator = entry in names and "generate" in traits and "backend" not in traits
    implied = "none" if own_generator else architecture.implied_convert
    convert = launch.text("convert", "auto")
    convert = CONVERT_BY_TASK.get(launch.text("task"), "auto") if convert == "auto" else convert
    runner = (
        "generate"
        if launch.text("task") in ("generate", "transcription")
        else launch.text("runner", "auto")
    )
    if runner == "auto" and (
        pools or {implied, convert} - {"auto", "none"} or has_pooling_module(model, vllm)
    ):
        runner = "pooling"
    if runner != "pooling":
        return Serving(entry or names[0], traits, fallback, "generate", "none")
    if convert == "auto":
        convert = "embed" if implied == "none" else implied
    return Serving(entry or names[0], traits, fallback, "pooling", "none" if pools else convert)
