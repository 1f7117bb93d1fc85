"""What the target's own vLLM did in the rehearsal. These run only with `--deep`."""

import re
from collections.abc import Iterator

from vllm_preflight.plugin import Problem, Rehearsal, Unknown, error, note, rule, unloaded, warning
from vllm_preflight_checks.words import gib, some

IN_EVERY_PASS = re.compile(r"(lm_head|embed_tokens|score|classifier|_proj|dense|fc\d?)\.weight$")
# Kernels fill these for themselves, or do without them.
OPTIONAL = re.compile(r"scale|g_idx|zero_point|workspace|inv_freq|position_ids")


def reach(rehearsal: Rehearsal) -> None:
    if rehearsal.fault:
        raise Unknown(
            f"the rehearsal could go no further than {rehearsal.doing} ({rehearsal.fault[:200]})"
        )


@rule("rehearsal.start-up")
def start_up(rehearsal: Rehearsal) -> Iterator[Problem]:
    """With `--deep`: the target's own vLLM refused the launch.

    Where another check has found the same cause, that finding is shown instead, as confirmed.

    Predicts: the error that vLLM raised in the rehearsal

    Fix: act on vLLM's message; the finding names the line that raised it.
    """
    reach(rehearsal)
    if rehearsal.error:
        yield error(
            f"vLLM stopped while {rehearsal.doing}.",
            "Act on vLLM's message. If it says too little, read the line that raised it.",
            predicts=rehearsal.error,
            where=rehearsal.place,
        )


@rule("rehearsal.unfilled")
def unfilled(rehearsal: Rehearsal) -> Iterator[Problem]:
    """With `--deep`: parameters that no tensor of the checkpoint reached, and that vLLM let pass.

    It is an error for a matrix that every request goes through, and otherwise a warning.

    Predicts: no error: the server starts, and serves garbage

    Fix: restore the tensors, or serve the checkpoint as the kind of model that it is.
    """
    reach(rehearsal)
    names = [name for name in rehearsal.unfilled if not OPTIONAL.search(name)]
    needed = [name for name in names if IN_EVERY_PASS.search(name) and "pooler" not in name]
    fix = "Restore them or, for an embedding model with no head, add --runner pooling."
    if needed and not rehearsal.quantized:
        yield unloaded(f"No tensor of the checkpoint fills {some(names, 8)}.", fix, noticed=False)
    elif names:
        yield warning(
            f"No tensor of the checkpoint fills {some(names, 8)}.",
            "If the model uses them, restore them.",
        )


@rule("rehearsal.weights")
def weights(rehearsal: Rehearsal) -> Iterator[Problem]:
    """With `--deep`: the exact size of the parameters on the fuller of the first and last ranks.

    Predicts: nothing

    Fix: none is needed. Buffers, and a kernel's repacking of quantized weights, come on top.
    """
    if (size := rehearsal.weight_bytes) is not None:
        loaded = " and loaded" if rehearsal.stage == "done" else ""
        yield note(
            f"vLLM built{loaded} the model: {size:,} bytes ({gib(size)}) of weights on a device.",
            "",
        )
