"""Whether vLLM notices a parameter that no tensor filled."""

from collections.abc import Sequence

from vllm_preflight.plugin import Precision, Problem, Release, Serving, unloaded

NOT_INITIALIZED = "Following weights were not initialized from checkpoint"
FUSED = {"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "query", "key", "value", "w1", "w3"}


def is_norm(name: str) -> bool:
    return "norm" in name.lower() or "ln_" in name


def is_counted(name: str, vllm: Release) -> bool:
    """Whether the loader of an unquantized model would miss this tensor."""
    parts = set(name.split("."))
    if "experts" in parts:
        return False  # one expert marks the parameter of them all as loaded
    if name == "classifier.weight":
        return vllm < "0.33.0"  # BERT's is torch's own layer, which was not exempt
    if FUSED & parts:
        return vllm >= "0.34.0"  # until then, so does one part of a fused parameter
    return is_norm(name) or vllm < "0.21.0"  # from then, linear layers and embeddings are exempt


def never_loaded(
    message: str,
    fix: str,
    names: Sequence[str],
    serving: Serving,
    precision: Precision,
    vllm: Release,
    where: str | None = None,
) -> Problem:
    counted = next((name for name in names if is_counted(name, vllm)), None)
    noticed = bool(counted) and "tracks_weights" in serving.traits and not precision.method
    return unloaded(
        message, fix, noticed=noticed, predicts=f"{NOT_INITIALIZED}: { {counted} }", where=where
    )
