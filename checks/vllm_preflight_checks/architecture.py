"""Whether this vLLM and its transformers can build the model that the config describes."""

from collections.abc import Iterator

from vllm_preflight.plugin import (
    Architecture,
    Config,
    Launch,
    Mend,
    Precision,
    Problem,
    Release,
    Serving,
    Transformers,
    did_you_mean,
    error,
    rule,
    warning,
)


def type_unknown(config: Config, vllm: Release, transformers: Transformers) -> bool:
    """Whether neither library has a config class for the model type."""
    if config.file != "config.json" or "speculators_config" in config.stated:
        return False
    known = transformers.knows(config.model_type) or vllm.has("model_types", config.model_type)
    return not known and (transformers.catalogued or not config.model_type)


@rule(
    "architecture.unknown",
    lists="architectures",
    signatures=[
        "Model architectures .{1,300} are not supported",
        "No model architectures are specified",
        "Cannot find model module",
        r"Model architecture \S+ was supported in vLLM until",
        "has no vLLM implementation and",
    ],
)
def unknown(
    architecture: Architecture, config: Config, vllm: Release, transformers: Transformers
) -> Iterator[Problem]:
    """This vLLM has no class for the architecture, and its Transformers backend cannot take it.

    The model may be newer than the release, dropped from it, or moved to a plugin.

    Predicts: `Model architectures ['X'] are not supported for now.`

    Fix: use a release or plugin that has it. Overriding the name makes the server start and serve
    garbage.
    """
    if architecture.entry or architecture.backend:
        return
    where = config.where("architectures")
    if not architecture.names:
        if not type_unknown(config, vllm, transformers):
            yield error(
                "The config names no architecture.",
                'Restore "architectures" from the model that this one was made from.',
                predicts="No model architectures are specified",
                where=where,
            )
        return
    name = architecture.names[0]
    last, first = vllm.history("architectures", name)
    if plugin := vllm.lookup("moved_to_plugins", name):
        message, fix = (
            f"{name} has moved from vLLM to a plugin.",
            f"Install the plugin from {plugin}.",
        )
    elif first:
        needs = transformers.first_with("model_types", config.model_type)
        also = (
            f", with transformers {needs} or later"
            if needs and not transformers.knows(config.model_type)
            else ""
        )
        message, fix = (
            f"{name} is newer than this vLLM.",
            f"Upgrade to vLLM {first} or later{also}.",
        )
    elif last:
        message, fix = f"{name} was dropped after vLLM {last}.", f"Use vLLM {last}."
    else:
        message = f"vLLM has no class for {name}, and its Transformers backend cannot take it."
        fix = (
            did_you_mean(name, vllm.names("architectures"), cutoff=0.92)
            or "It needs a vLLM plugin, or a vLLM newer than those in the catalog."
        )
    # A transformers that we cannot see may be new enough for the backend to take the model.
    unseen = not transformers.catalogued
    report = warning if unseen else error
    yield report(
        message,
        fix,
        predicts=f"Model architectures {list(architecture.names)} are not supported for now.",
        where=where,
    )


@rule(
    "architecture.model-type",
    lists="model_types",
    signatures=[
        "Transformers does not recognize this architecture",
        "Should have a `model_type` key",
        "contains custom code which must be executed",
        "(?:setting|pass the argument|set the option) `?trust_remote_code=True",
    ],
)
def model_type(
    config: Config,
    architecture: Architecture,
    launch: Launch,
    vllm: Release,
    transformers: Transformers,
) -> Iterator[Problem]:
    """No library knows the `model_type`, or its own code needs `--trust-remote-code`.

    Predicts: `The checkpoint you are trying to load has model type x but Transformers does not
    recognize this architecture.`

    Fix: upgrade transformers, or read the model's code and then pass `--trust-remote-code`.
    """
    name, where = config.model_type, config.where("model_type")
    own_code = "AutoConfig" in config.auto_map
    if not type_unknown(config, vllm, transformers) or (
        own_code and launch.get("trust_remote_code")
    ):
        return
    if architecture.names and not (architecture.entry or architecture.backend):
        return  # architecture.unknown names the versions that serve it
    first = transformers.first_with("model_types", name)
    report = error if transformers.installed or own_code or not first else warning
    if own_code:
        fix = "Read that code, and if you trust it, add --trust-remote-code."
        yield report(
            f"The model type {name!r} is defined by code in the model's repo.",
            fix,
            predicts=(
                "The repository contains custom code which must be executed to correctly load the "
                "model."
            ),
            where=where,
        )
    elif not name:
        # transformers 4 guesses the type from the folder's name, and vLLM knows a few configs
        # without one.
        guessed = transformers.major < 5 and transformers.type_in(launch.model)
        report = (
            warning
            if guessed or (vllm >= "0.35.0" and "Longcat" in str(architecture.entry))
            else error
        )
        yield report(
            "The config has no model_type.",
            "Restore it from the model that this one was made from.",
            predicts="Unrecognized model. Should have a `model_type` key in its config.json",
            where=where,
        )
    else:
        fix = (
            f"Upgrade transformers to {first} or later."
            if first
            else "Check the name; no transformers release in the catalog has it."
        )
        predicts = (
            f"The checkpoint you are trying to load has model type `{name}` but Transformers does "
            "not recognize this architecture."
        )
        which = (
            f"transformers {transformers.version}"
            if transformers.installed
            else "Even the newest transformers that this vLLM takes"
        )
        yield report(
            f"{which} does not know the model type {name!r}.", fix, predicts=predicts, where=where
        )


@rule("architecture.fallback")
def fallback(
    serving: Serving, architecture: Architecture, launch: Launch, vllm: Release
) -> Iterator[Problem]:
    """vLLM has no class for the architecture, and will try its generic Transformers backend.

    Predicts: `X has no vLLM implementation, falling back to Transformers implementation.`

    Fix: use a release that has the class, or accept the backend with `--model-impl transformers`.
    """
    if serving.fallback and launch.text("model_impl") != "transformers":
        first = vllm.history("architectures", architecture.names[0])[1]
        fix = (
            f"Upgrade to vLLM {first} or later."
            if first
            else "Try it, and pass --model-impl transformers once it works."
        )
        message = (
            f"{architecture.names[0]} is served only by the generic Transformers backend, "
            "which may fail after the weights have loaded."
        )
        yield warning(message, fix)


@rule(
    "architecture.backend",
    lists="architectures",
    signatures=[
        r"Transformers implementation of \S+ is not compatible with vLLM",
        "does not support tensor parallel.*models/transformers",
    ],
)
def backend(
    architecture: Architecture, launch: Launch, transformers: Transformers
) -> Iterator[Problem]:
    """`--model-impl transformers` on a model that the Transformers backend cannot take.

    Predicts: `The Transformers implementation of 'X' is not compatible with vLLM.`

    Fix: leave out `--model-impl`.
    """
    entry = architecture.entry
    if (
        launch.text("model_impl") == "transformers"
        and entry
        and not architecture.backend
        and not entry.startswith("Transformers")
    ):
        report = error if transformers.installed and transformers.catalogued else warning
        predicts = (
            f"The Transformers implementation of {architecture.names[0]!r} is not compatible with "
            "vLLM."
        )
        yield report(
            f"The Transformers backend cannot run {architecture.names[0]}.",
            "Leave out --model-impl: vLLM has a class for it.",
            predicts=predicts,
        )


@rule(
    "architecture.float16", since="0.9.1", signatures=[r"model type \S+ does not support float16"]
)
def float16(
    config: Config, launch: Launch, precision: Precision, vllm: Release
) -> Iterator[Problem]:
    """`--dtype float16` on a family whose activations overflow in it, such as Gemma 2 and 3.

    Predicts: `The model type 'gemma2' does not support float16.`

    Fix: use bfloat16, or float32 on a GPU that lacks it.
    """
    asked = launch.text("dtype", "auto") != "auto" and precision.dtype == "float16"
    if asked and config.model_type in vllm.lookup("facts", "float16 refused"):
        fix = "Leave out --dtype: vLLM then uses bfloat16, or float32 on a GPU without it."
        yield error(
            f"vLLM refuses float16 for {config.model_type} models.",
            fix,
            predicts=f"The model type {config.model_type!r} does not support float16.",
            mends=[Mend({"dtype": None})],
        )
