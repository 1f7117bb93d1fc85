"""Set what the rules predicted against what vLLM did."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vllm_preflight.engine.runner import Found
from vllm_preflight.rehearsal.outcome import Rehearsal

# The stage whose code each check predicts to raise. A check that is not here is never lowered.
RAISED_IN = {
    "arguments": ("flags.unknown", "flags.choice", "flags.chat-template"),
    "config": (
        "architecture.unknown", "architecture.float16", "files.config", "length.too-long",
        "length.batch", "parallel.attention-heads", "parallel.pipeline", "parallel.expert",
        "quantization.unknown", "quantization.mismatch", "quantization.not-quantized",
        "quantization.dtype", "quantization.capability", "device.bfloat16",
    ),
    "tokenizer": ("files.tokenizer-missing", "files.tokenizer-too-new"),
    "multimodal": ("multimodal.video-frames", "multimodal.processor"),
    "build": (
        "parallel.key-value-heads", "parallel.vocabulary", "parallel.mlp-width",
        "parallel.vision-heads", "architecture.rope", "architecture.rope-theta", "pooling.runner",
    ),
    "weights": (
        "weights.missing-lm-head", "weights.shape", "pooling.missing-classifier",
        "files.no-weights",
    ),
}  # fmt: skip
STAGE_OF = {check: stage for stage, checks in RAISED_IN.items() for check in checks}
ALIKE = 0.7


def likeness(predicted: str | None, raised: str) -> float:
    words = set(re.findall(r"\w+", predicted or ""))
    return len(words & set(re.findall(r"\w+", raised))) / max(len(words), 1)


def cause_of(errors: Sequence[Found], rehearsal: Rehearsal) -> Found | None:
    """The error that reads like vLLM's or, failing that, the first of its stage or its kind."""

    def rank(one: Found) -> float:
        check = one.finding.check
        about_weights = rehearsal.stage == "weights" and check.startswith("weights.")
        in_its_stage = about_weights or STAGE_OF.get(check) == rehearsal.stage
        alike = likeness(one.finding.predicts, rehearsal.error or "")
        return alike + (ALIKE if in_its_stage else 0)

    best = max(errors, key=rank, default=None)
    return best if best and rank(best) >= ALIKE else None


def remarked(one: Found, remark: str, **changes: Any) -> Found:
    message = f"{one.finding.message} {remark}"
    return one._replace(finding=replace(one.finding, message=message, **changes))


def reconcile(found: Sequence[Found], rehearsal: Rehearsal) -> list[Found]:
    predicted = list(filter(is_prediction, found))
    cause = cause_of(predicted, rehearsal) if rehearsal.error else None
    silent = next((one for one in predicted if one.outcome == "garbage"), None)
    said_by_a_rule = {"rehearsal.start-up": cause, "rehearsal.unfilled": silent}

    def revised(one: Found) -> Found:
        if one is cause:
            return remarked(one, "The rehearsal confirms it.", predicts=rehearsal.error)
        if one is silent and rehearsal.unfilled:
            name = rehearsal.unfilled[0]
            return remarked(one, f"The rehearsal confirms it: nothing filled {name}.")
        if is_prediction(one) and is_cleared(one, rehearsal):
            remark = "But in the rehearsal vLLM ran that code, and it passed."
            return remarked(one, remark, severity="warning")
        return one

    return [revised(one) for one in found if not said_by_a_rule.get(one.finding.check)]


def is_prediction(one: Found) -> bool:
    return one.finding.severity == "error" and not one.finding.check.startswith("rehearsal.")


def is_cleared(one: Found, rehearsal: Rehearsal) -> bool:
    stage = STAGE_OF.get(one.finding.check)
    if stage is None or one.outcome == "garbage" or rehearsal.error or rehearsal.unfilled:
        return False
    # Releases move a test between the stages up to the build, so all of them must have passed.
    return rehearsal.passed(stage if stage in ("arguments", "weights") else "build")
