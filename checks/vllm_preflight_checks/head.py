"""The output head: `lm_head` for generation, `score` or `classifier` for classification."""

import re
from collections.abc import Iterator

from vllm_preflight.plugin import (
    Config,
    Launch,
    Mend,
    Model,
    Precision,
    Problem,
    Release,
    Serving,
    Weights,
    rule,
    warning,
)
from vllm_preflight_checks.loading import never_loaded

HEAD = re.compile(
    r"(^|\.)(\w*head\w*|embed_out|output|output_layer|output_projection|proj_out|unembed\w*"
    r"|ff_out)\."
)
CLASSIFIER = re.compile(r"(^|\.)(score|classifier|\w*head\w*)\.")
MODULES_JSON = """a modules.json with a "sentence_transformers.models.Pooling" module"""


def lacks_head(config: Config, weights: Weights) -> bool:
    if (
        config.tied is not False
        or not weights.decoder
        or any(map(HEAD.search, weights.kinds_outside_decoder))
    ):
        return False
    vocabulary = config.text.number("vocab_size")
    return sum(weights.shape(name)[:1] == (vocabulary,) for name in weights.loose) < 2


@rule(
    "weights.missing-lm-head",
    signatures=[r"weights were not initialized from checkpoint: \{'[\w.]*lm_head\.weight'\}"],
)
def missing_lm_head(
    model: Model,
    config: Config,
    weights: Weights,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    vllm: Release,
) -> Iterator[Problem]:
    """The checkpoint has no `lm_head`, and the config does not tie it to the embeddings.

    Embedding checkpoints ship like this. As a generative model, such a checkpoint stops vLLM up to
    0.20.2; from 0.21.0, or when it is quantized, vLLM starts and serves garbage. As a pooling model
    it works, except that before 0.13.0 the pooling adapter leaves a multimodal model's nested head
    in place, and then finds no weights for it.

    Predicts: `Following weights were not initialized from checkpoint:
    {'language_model.lm_head.weight'}`

    Fix: pass `--runner pooling` (with vLLM 0.13.0 or later for a multimodal model), or restore the
    head.
    """
    if (
        "head" not in serving.traits
        or "generate" not in serving.traits
        or not lacks_head(config, weights)
    ):
        return
    nested = "nested_head" in serving.traits
    name, where = (
        "language_model.lm_head.weight" if nested else "lm_head.weight",
        config.where("tie_word_embeddings"),
    )
    if serving.runner == "pooling":
        if (
            nested
            and vllm < "0.13.0"
            and serving.convert == "embed"
            and "tracks_weights" in serving.traits
            and not precision.method
        ):
            message = (
                "The checkpoint has no lm_head, and before 0.13.0 vLLM's pooling adapter still "
                "wants one for a multimodal model."
            )
            yield never_loaded(
                message,
                "Upgrade to vLLM 0.13.0 or later, and keep --runner pooling.",
                [name],
                serving,
                precision,
                vllm,
                where,
            )
        return
    if not model.has("modules.json") and not model.lacks("modules.json"):
        return  # the hub has one that the cache lacks, and it may make this a pooling model
    message = (
        "The checkpoint has no lm_head and does not tie it to the embeddings, "
        "yet it would be served as a generative model."
    )
    needs = ", and use vLLM 0.13.0 or later" if "multimodal" in serving.traits else ""
    if launch.interface == "hook" and not launch.given("runner"):
        fix = (
            "If it is an embedding model, add `args: [--runner, pooling]` to the hook, "
            f"or ship {MODULES_JSON}. If not, restore lm_head."
        )
        yield warning(message, fix, where=where)
    else:
        keyword, value = ("runner", "pooling") if vllm >= "0.10.1" else ("task", "embed")
        fix = (
            f"If it is an embedding model, add --{keyword} {value}{needs}. "
            "If it should generate text, "
            "restore lm_head.weight."
        )
        helps = vllm >= "0.13.0" or not config.vision
        mend = Mend({keyword: value}, "text generation: the model then serves embeddings")
        yield never_loaded(message, fix, [name], serving, precision, vllm, where)._replace(
            mends=[mend] if helps else []
        )


@rule(
    "pooling.missing-classifier",
    signatures=[
        r"weights were not initialized from checkpoint: "
        r"\{(?:'(?:score|classifier)[\w.]*'(?:, )?)+\}"
    ],
)
def missing_classifier(
    config: Config,
    weights: Weights,
    model: Model,
    serving: Serving,
    precision: Precision,
    vllm: Release,
) -> Iterator[Problem]:
    """A classifier or reranker whose checkpoint has no `score` or `classifier` weights.

    Predicts: `Following weights were not initialized from checkpoint: {'score.weight'}`

    Fix: restore the head. For a reranker that answers with tokens, set `classifier_from_token` in
    `--hf-overrides`.
    """
    own = (
        serving.architecture.endswith(
            ("ForSequenceClassification", "ForTokenClassification", "RewardModel")
        )
        and serving.convert == "none"
    )
    if serving.runner != "pooling" or not (own or serving.convert == "classify"):
        return
    from_tokens = any(
        section.get(key)
        for section in (config, config.text)
        for key in ("classifier_from_token", "method")
    )
    if (
        from_tokens
        or model.has("modules.json")
        or any(CLASSIFIER.search(n) and "lm_head" not in n for n in weights.kinds_outside_decoder)
    ):
        return
    name = "classifier.weight" if own and "Bert" in serving.architecture.title() else "score.weight"
    fix = (
        """Restore the head. If this reranker answers with tokens, name them, as in """
        """--hf-overrides '{"classifier_from_token": ["no", "yes"], "method": """
        """"from_2_way_softmax"}'."""
    )
    yield never_loaded(
        "The model would be served as a classifier, and the checkpoint has no score or classifier "
        "weights.",
        fix,
        [name],
        serving,
        precision,
        vllm,
    )
