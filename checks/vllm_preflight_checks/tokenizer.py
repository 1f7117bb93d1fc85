"""The tokenizer's files, and the chat template."""

import re
from collections.abc import Iterator
from typing import Any

from vllm_preflight.plugin import (
    Config,
    Launch,
    Mend,
    Model,
    Problem,
    Release,
    Serving,
    Transformers,
    error,
    note,
    rule,
    unloaded,
    warning,
)
from vllm_preflight_checks.words import some

VOCABULARY = re.compile(
    r"tokenizer\.json|tekken\.json|.*vocab.*|.*\.(model|tiktoken|spm)(\.v\w+)?|tokeniz.*\.py"
)
MISTRAL_VOCABULARY = re.compile(r"tekken.*\.json|tokenizer(\.mm)?\.model\.v.*")
BYTE_LEVEL_CLASSES = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")
END_OF_TURN = (
    "<|im_end|>",
    "<|eot_id|>",
    "<end_of_turn>",
    "<|end|>",
    "<|eot|>",
    "<|END_OF_TURN_TOKEN|>",
    "<turn|>",
)
COPY = (
    "Copy the tokenizer's files from the model that this one was made from, "
    "or name that model with --tokenizer."
)


def uses_hugging_face(launch: Launch, tokenizer: Model) -> bool:
    mode = launch.text("tokenizer_mode", "auto")
    return mode in ("hf", "slow") or (
        mode == "auto" and not any(map(MISTRAL_VOCABULARY.fullmatch, tokenizer.names))
    )


@rule(
    "files.tokenizer-missing",
    signatures=[
        "No tokenizer file found",
        "Can't load tokenizer for",
        "Found 0 files matching the pattern",
        "(?:not NoneType|not a string).*/tokenization_",
        "Couldn't instantiate the backend tokenizer",
    ],
)
def missing(
    tokenizer: Model, config: Config, launch: Launch, transformers: Transformers
) -> Iterator[Problem]:
    """The tokenizer has no vocabulary file.

    transformers 5 then builds an empty tokenizer, and the server starts and serves garbage.

    Predicts: `TypeError: expected str, bytes or os.PathLike object, not NoneType`

    Fix: copy the tokenizer from the base model, or name it with `--tokenizer`.
    """
    if tokenizer.absence and tokenizer.absence.kind == "missing" and tokenizer.name != launch.model:
        yield error(
            f"The tokenizer cannot be found. {tokenizer.absence.message}", tokenizer.absence.fix
        )
    elif launch.text("tokenizer_mode") == "mistral":
        if not any(map(MISTRAL_VOCABULARY.fullmatch, tokenizer.names)) and tokenizer.lacks(
            "tekken.json", "tokenizer.model.v3"
        ):
            message = (
                "--tokenizer-mode mistral needs tekken.json or tokenizer.model.v*, "
                f"and {tokenizer.name} has neither."
            )
            yield error(
                message,
                "Leave out --tokenizer-mode.",
                predicts="No tokenizer file found",
                mends=[Mend({"tokenizer_mode": None})],
            )
    elif not any(map(VOCABULARY.fullmatch, tokenizer.names)) and tokenizer.lacks(
        "tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"
    ):
        settings = tokenizer.settings("tokenizer_config.json")
        elsewhere = (
            "auto_map" in settings
            or "AutoTokenizer" in config.auto_map
            or "speculators_config" in config.stated
        )
        if (
            uses_hugging_face(launch, tokenizer)
            and not elsewhere
            and settings.get("tokenizer_class") not in BYTE_LEVEL_CLASSES
        ):
            message = (
                f"{tokenizer.name} has no tokenizer: no tokenizer.json, "
                "tokenizer.model or vocabulary file."
            )
            if transformers.major < 5 or settings.get("tokenizer_class") in (
                "PreTrainedTokenizerFast",
                "TokenizersBackend",
            ):
                yield error(
                    message,
                    COPY,
                    predicts="expected str, bytes or os.PathLike object, not NoneType"
                    if transformers.major < 5
                    else None,
                )
            else:
                yield unloaded(message, COPY, noticed=False)


@rule(
    "files.tokenizer",
    signatures=[
        r"Exception: (?:expected|EOF while|data did not match).{0,100} at line \d+ column \d+",
        "JSONDecodeError.*/tokenization_",
    ],
)
def damaged(tokenizer: Model, launch: Launch) -> Iterator[Problem]:
    """A tokenizer file is cut short, a Git LFS pointer, or not JSON.

    Predicts: `expected value at line 1 column 1`

    Fix: download the file again, or run `git lfs pull`.
    """
    if not uses_hugging_face(launch, tokenizer):
        return
    found = {"tokenizer_config.json": tokenizer.damage("tokenizer_config.json")}
    fast = tokenizer.has("tokenizer.json") and launch.text("tokenizer_mode") != "slow"
    # tokenizer.json can be tens of megabytes, so only its two ends are read.
    found |= {
        name: tokenizer.glance(name)
        for name in (
            ["tokenizer.json"]
            if fast
            else ["tokenizer.model", "vocab.json", "merges.txt", "vocab.txt"]
        )
    }
    settings = {} if found["tokenizer_config.json"] else tokenizer.settings("tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        found |= {
            name: tokenizer.damage(name)
            for name in ("special_tokens_map.json", "added_tokens.json")
        }
    own_class = "auto_map" in settings
    for name, damage in found.items():
        if damage and not (damage.pointer and launch.interface == "hook"):
            report = warning if own_class and launch.get("trust_remote_code") else error
            yield report(f"{name} {damage.what}.", damage.fix, where=tokenizer.path(name))


@rule(
    "files.tokenizer-too-new",
    signatures=[
        "Tokenizer class TokenizersBackend does not exist",
        "'list' object has no attribute 'keys'.*/tokenization_",
    ],
)
def too_new(
    tokenizer: Model, launch: Launch, transformers: Transformers, vllm: Release
) -> Iterator[Problem]:
    """The tokenizer was saved by transformers 5 in a form that transformers 4 cannot load.

    Predicts: `Tokenizer class TokenizersBackend does not exist or is not currently imported.`

    Fix: change the key that the finding names, or use the base model's tokenizer.
    """
    if transformers.major >= 5 or not uses_hugging_face(launch, tokenizer):
        return
    settings, file = (
        tokenizer.settings("tokenizer_config.json"),
        tokenizer.path("tokenizer_config.json"),
    )
    report = error if transformers.installed or vllm < "0.19.1" else warning
    if settings.get("tokenizer_class") == "TokenizersBackend":
        predicts = "Tokenizer class TokenizersBackend does not exist or is not currently imported."
        yield report(
            "The tokenizer was saved by transformers 5, and transformers 4 lacks its class.",
            'Set "tokenizer_class" to "PreTrainedTokenizerFast".',
            predicts=predicts,
            where=file,
        )
    elif isinstance(settings.get("extra_special_tokens"), list):
        fix = 'Rename "extra_special_tokens" to "additional_special_tokens".'
        yield report(
            "The tokenizer was saved by transformers 5, "
            "and transformers 4 cannot read its list of extra tokens.",
            fix,
            predicts="'list' object has no attribute 'keys'",
            where=file,
        )


def template_of(tokenizer: Model) -> str:
    if tokenizer.has("chat_template.jinja"):
        start = tokenizer.head("chat_template.jinja", 1 << 20)
        return start.decode(errors="replace") if isinstance(start, bytes) else ""
    files = ("tokenizer_config.json", "chat_template.json", "processor_config.json")
    return str(
        next(filter(None, (tokenizer.settings(file).get("chat_template") for file in files)), "")
    )


def token_text(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


@rule("files.no-chat-template", signatures=["default chat template is no longer allowed"])
def no_chat_template(tokenizer: Model, launch: Launch, serving: Serving) -> Iterator[Problem]:
    """The model has no chat template, so it starts and then refuses every chat request.

    It is a warning when the EOS token shows a chat model, and a note for what may be a base model.

    Predicts: `default chat template is no longer allowed`, at the first chat request

    Fix: copy `chat_template.jinja` from the model that this one was made from, or pass
    `--chat-template`.
    """
    if (
        serving.runner != "generate"
        or launch.get("chat_template")
        or "multimodal" in serving.traits
    ):
        return
    if (
        tokenizer.has("tokenizer_config.json")
        and uses_hugging_face(launch, tokenizer)
        and not template_of(tokenizer)
        and tokenizer.lacks("chat_template.jinja")
    ):
        chat_model = (
            token_text(tokenizer.settings("tokenizer_config.json").get("eos_token")) in END_OF_TURN
        )
        report = warning if chat_model or tokenizer.has("training_args.bin") else note
        fix = (
            "Copy chat_template.jinja from the model that this one was made from, "
            "or pass --chat-template."
        )
        yield report(
            "The model has no chat template, so /v1/chat/completions will refuse every request.",
            fix,
        )


@rule("files.end-of-turn")
def end_of_turn(
    tokenizer: Model, model: Model, config: Config, launch: Launch, serving: Serving
) -> Iterator[Problem]:
    """The chat template ends a turn with a token that is no EOS token, so generation does not stop.

    Predicts: nothing at start-up; every answer runs on to `max_tokens`.

    Fix: add the token's id to `eos_token_id` in `generation_config.json`.
    """
    if (
        serving.runner != "generate"
        or launch.get("chat_template")
        or launch.get("override_generation_config")
    ):
        return
    settings, template = tokenizer.settings("tokenizer_config.json"), template_of(tokenizer)
    added = settings.get("added_tokens_decoder")
    ids = (
        {token_text(token): number for number, token in added.items()}
        if isinstance(added, dict)
        else {}
    )
    enders = [token for token in END_OF_TURN if token in template and token in ids]
    if not enders or token_text(settings.get("eos_token")) in enders or "<|return|>" in template:
        return
    stated = model.settings("generation_config.json").get(
        "eos_token_id", config.get("eos_token_id", config.text.get("eos_token_id"))
    )
    stops = {str(number) for number in (stated if isinstance(stated, list) else [stated])}
    if not stops & {ids[token] for token in enders}:
        message = (
            f"The chat template ends a turn with {some(enders, last='or')}, which is no EOS token, "
            "so answers will not stop."
        )
        yield warning(message, f"Add {ids[enders[0]]} to eos_token_id in generation_config.json.")
