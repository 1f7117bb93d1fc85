"""The rotary position settings, as the config and `--hf-overrides` leave them."""

from collections.abc import Iterator

from vllm_preflight.plugin import (
    Config,
    Launch,
    Mend,
    Model,
    Problem,
    Release,
    Serving,
    Transformers,
    did_you_mean,
    error,
    rule,
    versions,
    warning,
)
from vllm_preflight_checks.words import some

ROPE_NEEDS = {
    "linear": ("factor",),
    "dynamic": ("factor",),
    "yarn": ("factor", "original_max_position_embeddings"),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
    "longrope": ("short_factor", "long_factor"),
}
THETA_OF_A_MILLION = ("qwen2", "qwen3")  # vLLM's own default for these; 10,000 for others
LEGACY_ROPE = {"su": "longrope", "mrope": "default", "telechat3-yarn": "yarn"}


@rule(
    "architecture.rope",
    signatures=[
        "should have a 'rope_type' key",
        "Found conflicts between 'rope_type",
        "Unknown RoPE scaling type",
        r'assert "factor" in rope',
        "KeyError: '(?:factor|original_max_position_embeddings|(?:low|high)_freq_factor)'",
        "Missing required keys in `rope_",
        r"`rope_\w+`'s \w+ field must",
    ],
)
def rope(
    config: Config, serving: Serving, vllm: Release, transformers: Transformers
) -> Iterator[Problem]:
    """The RoPE scaling has no type, two types, an unknown type, or lacks a key that its type needs.

    Predicts: `rope_scaling should have a 'rope_type' key`, `KeyError: 'factor'`

    Fix: complete the settings, as in `{"rope_type": "yarn", "factor": 4.0,
    "original_max_position_embeddings": 32768}`.
    """
    # A model's own config class may rewrite these settings before vLLM sees them.
    if (
        not serving.traits & {"rope", "backend"}
        or not transformers.knows(config.model_type)
        or config.auto_map
    ):
        return
    where, text = f"{config.text.path}rope_scaling", config.text
    for settings in config.rope:
        new, old = settings.get("rope_type"), settings.get("type")
        kind = str(LEGACY_ROPE.get(str(new or old), new or old))
        # transformers 5 fills in the original length from the rest of the config.
        implied = {"original_max_position_embeddings"} if transformers.major >= 5 else set()
        implied |= {"factor"} if "alpha" in settings else set()
        lacking = [
            key for key in ROPE_NEEDS.get(kind, ()) if key not in settings and key not in implied
        ]
        if new and old and kind != LEGACY_ROPE.get(str(old), old) and text is config:
            # In transformers 4 many config classes overwrite the new key with the old one.
            yield (error if transformers.major >= 5 else warning)(
                f"The RoPE settings give two types, {new!r} and {old!r}.",
                'Keep only "rope_type".',
                predicts="Found conflicts between 'rope_type' and 'type'",
                where=where,
            )
        elif not (new or old):
            if transformers.major < 5 and "rope_scaling" in text.stated and vllm < "0.14.0":
                yield error(
                    "The RoPE scaling has no type.",
                    'Add "rope_type", such as "yarn" or "linear".',
                    predicts="rope_scaling should have a 'rope_type' key",
                    where=where,
                )
        elif kind not in vllm.lookup("facts", "rope types") and text is config:
            fix = (
                did_you_mean(kind, vllm.lookup("facts", "rope types"))
                or 'Use a type such as "yarn" or "linear".'
            )
            yield error(
                f"vLLM has no RoPE type {kind!r}.",
                fix,
                predicts=f"Unknown RoPE scaling type {kind}",
                where=where,
            )
        elif lacking:
            yield error(
                f"RoPE scaling of type {kind} needs {some(lacking)}.",
                "Add it to the settings.",
                predicts=f"KeyError: {lacking[0]!r}",
                where=where,
            )


@rule(
    "architecture.rope-theta",
    since="0.12.0",
    signatures=[r"for \*\* or pow\(\): 'NoneType' and 'Tensor'"],
)
def rope_theta(
    model: Model, config: Config, launch: Launch, serving: Serving, transformers: Transformers
) -> Iterator[Problem]:
    """RoPE settings in `--hf-overrides` replace the model's whole set, and leave out `rope_theta`.

    vLLM then takes a default, which may not be the model's. From transformers 5.21 an override
    named `rope_scaling` stops the launch, as either name does on the Transformers backend.

    Predicts: `unsupported operand type(s) for ** or pow(): 'NoneType' and 'Tensor'`

    Fix: repeat the model's `rope_theta` inside the override.
    """
    key = next((key for key in ("rope_scaling", "rope_parameters") if key in config.overrides), "")
    settings, original = config.overrides.get(key), model.settings("config.json")
    nested = original.get("rope_parameters")
    theta = (nested if isinstance(nested, dict) else original).get("rope_theta")
    if (
        not isinstance(settings, dict)
        or config.rope != [settings]
        or "rope_theta" in settings
        or not isinstance(theta, (int, float))
        or not serving.traits & {"rope", "backend"}
    ):
        return
    mends = [
        Mend(
            {
                "hf_overrides": {
                    **launch.mapping("hf_overrides"),
                    key: {**settings, "rope_theta": theta},
                }
            }
        )
    ]
    message = (
        f"{key} in --hf-overrides replaces all of the model's RoPE settings, and has no rope_theta."
    )
    fix = f'Add "rope_theta": {theta} to it.'
    if "rope_local_base_freq" in original:
        mends, fix = [], "Give a whole set, with its rope_theta, for each of the layer_types."
    strict = versions.between(transformers.version, "5.21.0") and not config.auto_map
    if (
        strict
        and "rope_theta" not in config.overrides
        and (key == "rope_scaling" or "backend" in serving.traits)
    ):
        predicts = "unsupported operand type(s) for ** or pow(): 'NoneType' and 'Tensor'"
        yield error(message, fix, predicts=predicts, mends=mends)
    elif theta != 10_000 and not (theta == 1_000_000 and config.model_type in THETA_OF_A_MILLION):
        yield warning(f"{message} vLLM may use another base, and answer badly.", fix, mends=mends)
