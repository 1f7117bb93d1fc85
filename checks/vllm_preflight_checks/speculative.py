"""Speculative decoding: its settings, the draft model, and multi-token prediction layers."""

import re
from collections.abc import Iterator

from vllm_preflight.plugin import (
    Config,
    Launch,
    Model,
    Problem,
    Release,
    Shelf,
    Unknown,
    Weights,
    did_you_mean,
    error,
    rule,
    warning,
)


def draft_of(launch: Launch, shelf: Shelf) -> Model | None:
    settings = launch.mapping("speculative_config")
    name = settings.get("model", launch.get("speculative_model"))
    modelless = re.fullmatch(
        r"\[?ngram\w*\]?|suffix|custom_class|extract_hidden_states",
        str(settings.get("method") or name),
    )
    return (
        shelf.open(name, settings.get("revision"))
        if isinstance(name, str) and name and not modelless
        else None
    )


@rule(
    "speculative.settings",
    since="0.9.0",
    lists="facts",
    signatures=[
        "num_speculative_tokens (?:must be|was) provided",
        "(?:Unknown|Unsupported) speculative method",
        r"prompt_lookup_min=\d+ must be",
        r"for SpeculativeConfig \w+ (?:Input should be|Unexpected keyword)[\w ]*",
    ],
)
def settings(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """`--speculative-config` has an unknown method, or lacks a model or a token count.

    Predicts: `num_speculative_tokens must be provided with speculative model`

    Fix: give `method` or `model`, and a positive `num_speculative_tokens`.
    """
    given = launch.mapping("speculative_config")
    count, method = given.get("num_speculative_tokens"), given.get("method")
    methods = vllm.lookup("facts", "speculative methods")
    low, high = given.get("prompt_lookup_min"), given.get("prompt_lookup_max")
    if method and methods and method not in methods:
        fix = did_you_mean(str(method), methods) or "Use a method such as ngram, eagle or mtp."
        yield error(f"This vLLM has no speculative method {method!r}.", fix)
    elif (type(count) is int and count < 1) or (count is None and method == "ngram"):
        yield error(
            "--speculative-config needs a positive num_speculative_tokens.",
            'Add "num_speculative_tokens": 3, for example.',
            predicts="num_speculative_tokens must be provided",
        )
    elif (
        method in (None, "draft_model", "eagle", "eagle3", "medusa")
        and count
        and not given.get("model")
    ):
        yield error(
            "--speculative-config names no draft model, and no method that needs none.",
            'Add "model", or "method": "ngram".',
            predicts="num_speculative_tokens was provided but without speculative model.",
        )
    elif type(low) is int and type(high) is int and low > high:
        yield error(
            f"prompt_lookup_min, {low}, is above prompt_lookup_max, {high}.",
            "Lower it.",
            predicts=f"prompt_lookup_min={low} must be <= prompt_lookup_max={high}",
        )


@rule(
    "speculative.draft-model",
    signatures=[
        "draft model should have the same vocabulary size",
        "Speculative decoding with draft model is not supported",
    ],
)
def draft_model(launch: Launch, shelf: Shelf, vllm: Release, config: Config) -> Iterator[Problem]:
    """The draft model is missing, has another vocabulary, or cannot run on this release.

    Predicts: `Target and draft model should have the same vocabulary size.`

    Fix: use a draft from the same family, or an EAGLE head made for the model.
    """
    draft, given = draft_of(launch, shelf), launch.mapping("speculative_config")
    if draft is None or draft.name == launch.model:
        return
    if draft.absence:
        report = error if draft.absence.kind == "missing" else warning
        yield report(f"The draft model cannot be read. {draft.absence.message}", draft.absence.fix)
        return
    if damage := draft.damage("config.json"):
        yield error(
            f"The draft model's config.json {damage.what}.",
            damage.fix,
            where=draft.path("config.json"),
        )
        return
    own = draft.settings("config.json")
    # vLLM tells the kind of a draft from its name and config, unless the method is given.
    special = re.search(
        "eagle|medusa|mtp|speculator|dflash|dspark|assistant|nextn", f"{draft.name} {own}".lower()
    )
    if not own or given.get("method", "draft_model" if not special else None) != "draft_model":
        return
    sizes = config.text.number("vocab_size"), own.get("vocab_size")
    if vllm >= "0.11.0" and vllm < "0.15.0":
        fix = "Upgrade to vLLM 0.15.0 or later, or use the ngram or eagle method."
        yield error(
            "vLLM 0.11.0 to 0.14.1 cannot speculate with an ordinary draft model.",
            fix,
            predicts="Speculative decoding with draft model is not supported yet.",
        )
    elif all(sizes) and sizes[0] != sizes[1] and not given.get("use_heterogeneous_vocab"):
        message = f"The draft model's vocabulary is {sizes[1]}, and the model's is {sizes[0]}."
        report = error if vllm >= "0.15.0" else warning
        yield report(
            message,
            "Use a draft model with the same vocab_size.",
            predicts="Target and draft model should have the same vocabulary size.",
        )


@rule(
    "speculative.mtp",
    signatures=[
        r"MTP speculative decoding layer \d+ weights missing",
        "Unsupported speculative method: 'mtp'",
    ],
)
def multi_token_prediction(
    launch: Launch, config: Config, vllm: Release, weights: Weights | None = None
) -> Iterator[Problem]:
    """Multi-token prediction is asked for, and the checkpoint has no such layers.

    Merging or re-saving a model drops them.

    Predicts: `MTP speculative decoding layer 61 weights missing from checkpoint`, or drafts that
    are never accepted

    Fix: restore the layers from the original checkpoint, or use another method.
    """
    given = launch.mapping("speculative_config")
    if not str(given.get("method")).endswith("mtp") or given.get("model") not in (
        None,
        launch.model,
    ):
        return
    depth = config.text.number("num_hidden_layers")
    if weights is None or not weights.decoder or not depth:
        raise Unknown("the checkpoint's layers are not known")
    if max(weights.decoder.layers) < depth and not any(
        re.search("mtp|nextn", name) for name in weights.kinds
    ):
        declared = any(value and re.search("mtp|nextn", key) for key, value in config.numbers())
        message = (
            "The checkpoint has no multi-token prediction layers, "
            "so vLLM stops or drafts from weights that were never loaded."
        )
        fix = "Restore them from the original checkpoint, or use another method, such as ngram."
        yield (error if declared or vllm < "0.35.0" else warning)(message, fix)
