"""Whether vLLM notices a parameter that no tensor filled."""

from collections.abc import Sequence

from vllm_preflight.plugin import Precision, Problem, Release, Serving, unloaded

NOT_INITIALIZED = "Following weights were not initialized from checkpoint"
# Loading one part of a fused parameter marks the whole of it as loaded.
FUSED = {"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "query", "key", "value", "w1", "w3"}


def is_norm(name: str) -> bool:
    return "norm" in name.lower() or "ln_" in name


def never_loaded(
    message: str,
    fix: str,
    names: Sequence[str],
    serving: Serving,
    precision: Precision,
    vllm: Release,
    where: str | None = None,
) -> Problem:
    """vLLM keeps no count for a quantized model and, from 0.21.0, none of linear layers and embeddings."""
    alone = [name for name in names if not (FUSED | {"experts"}) & set(name.split("."))]
    counted = [name for name in alone if is_norm(name) or vllm < "0.21.0"]
    noticed = bool(counted) and "tracks_weights" in serving.traits and not precision.method
    return unloaded(
        message,
        fix,
        noticed=noticed,
        predicts=f"{NOT_INITIALIZED}: {set(counted[:1])}",
        where=where,
    )
