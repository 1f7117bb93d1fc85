"""Set what the rules predicted against what vLLM did."""

import re
from collections.abc import Sequence
from dataclasses import replace

from vllm_preflight.rehearsal.outcome import Rehearsal
from vllm_preflight.runner import Found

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
        alike, check = likeness(one.finding.predicts, rehearsal.error or ""), one.finding.check
        about_weights = rehearsal.stage == "weights" and check.startswith("weights.")
        return alike + (ALIKE if STAGE_OF.get(check) == rehearsal.stage or about_weights else 0)

    best = max(errors, key=rank, default=None)
    return best if best and rank(best) >= ALIKE else None


def remarked(one: Found, remark: str, **changes: str | None) -> Found:
    finding = replace(one.finding, message=f"{one.finding.message} {remark}", **changes)  # type: ignore[arg-type]
    return one._replace(finding=finding)


def reconcile(found: Sequence[Found], rehearsal: Rehearsal) -> list[Found]:
    predicted = [
        one
        for one in found
        if one.finding.severity == "error" and not one.finding.check.startswith("rehearsal.")
    ]
    cause = cause_of(predicted, rehearsal) if rehearsal.error else None
    silent = next((one for one in predicted if one.outcome == "garbage"), None)
    result = []
    for one in found:
        check = one.finding.check
        if one is cause:
            result.append(remarked(one, "The rehearsal confirms it.", predicts=rehearsal.error))
        elif one is silent and rehearsal.unfilled:
            result.append(
                remarked(one, f"The rehearsal confirms it: nothing filled {rehearsal.unfilled[0]}.")
            )
        elif (
            one in predicted
            and one.outcome != "garbage"
            and check in STAGE_OF
            and is_cleared(check, rehearsal)
        ):
            result.append(
                remarked(
                    one,
                    "But in the rehearsal vLLM ran that code, and it passed.",
                    severity="warning",
                )
            )
        elif not (
            (check == "rehearsal.start-up" and cause) or (check == "rehearsal.unfilled" and silent)
        ):
            result.append(one)
    return result


def is_cleared(check: str, rehearsal: Rehearsal) -> bool:
    """Releases move a test between the stages up to the build, so all of them must have passed."""
    stage = STAGE_OF[check]
    needed = stage if stage in ("arguments", "weights") else "build"
    return rehearsal.passed(needed) and not rehearsal.error and not rehearsal.unfilled
