"""The quantization method against the checkpoint, the release, the dtype and the GPU."""

from collections.abc import Iterator

from vllm_preflight.plugin import (
    Config,
    Launch,
    Mend,
    Model,
    Precision,
    Problem,
    Release,
    Target,
    Weights,
    did_you_mean,
    error,
    rule,
    warning,
)
from vllm_preflight_checks.words import either

# The names under which some release serves a checkpoint of each kind.
ALSO_SERVED_AS = {
    "awq": {"awq_marlin", "auto_awq", "marlin", "moe_wna16", "ipex", "cpu_awq"},
    "gptq": {
        "gptq_marlin",
        "auto_gptq",
        "marlin",
        "moe_wna16",
        "ipex",
        "gptq_marlin_24",
        "bitblas",
        "gptq_bitblas",
        "cpu_gptq",
    },
    "fp8": {"deepseek_v4_fp8", "ptpc_fp8"},
    "compressed-tensors": set(),
    "bitsandbytes": set(),
}
# Checkpoint names that another method takes over, so that they need no entry of their own.
TAKEN_OVER = ("auto-round", "modelopt", "mxfp", "inkling", "marlin", "bitblas")

NEED_A_CHECKPOINT = ("awq", "gptq", "auto_", "moe_wna16", "modelopt", "compressed-tensors")
BITS = {"awq": (4, 8), "gptq": (2, 3, 4, 8)}


@rule(
    "quantization.unknown",
    lists="quantization",
    signatures=["Unknown quantization method", r"argument --quantization\S* invalid choice: "],
)
def unknown(precision: Precision, vllm: Release) -> Iterator[Problem]:
    """This vLLM does not have the method that the checkpoint or `--quantization` names.

    Predicts: `Unknown quantization method: exl2. Must be one of [...]`

    Fix: use a release or plugin that has it, or a checkpoint in another format.
    """
    name = precision.requested or precision.stored
    if not name or vllm.has("quantization", name) or (name == "marlin" and precision.stored):
        return
    if (
        not precision.requested
        and name.startswith(TAKEN_OVER)
        and vllm.history("quantization", name)[1] is None
    ):
        return
    last, first = vllm.history("quantization", name)
    if first:
        message, fix = (
            f"The quantization method {name!r} does not exist before vLLM {first}.",
            f"Upgrade to vLLM {first} or later.",
        )
    elif last:
        message = f"The quantization method {name!r} left vLLM after {last}."
        fix = f"Use vLLM {last}, or install a plugin that provides it."
    else:
        message = f"vLLM has no quantization method {name!r}."
        fix = (
            did_you_mean(name, vllm.names("quantization"))
            or "Use a checkpoint in another format, such as AWQ, GPTQ or FP8."
        )
    yield error(message, fix, predicts=f"Unknown quantization method: {name}.")


@rule("quantization.mismatch", signatures=["does not match the quantization method specified"])
def mismatch(config: Config, precision: Precision, vllm: Release) -> Iterator[Problem]:
    """`--quantization` names another method than the checkpoint was made with.

    Predicts: `Quantization method specified in the model config (awq) does not match the
    quantization method specified in the quantization argument (gptq).`

    Fix: leave the flag out; vLLM reads the method from the config.
    """
    stored, requested = precision.stored, precision.requested
    if (
        stored in ALSO_SERVED_AS
        and vllm.has("quantization", requested)
        and requested not in {stored, "humming", "inc", *ALSO_SERVED_AS[stored]}
    ):
        predicts = (
            f"Quantization method specified in the model config ({stored}) does not match the "
            f"quantization method specified in the `quantization` argument ({requested})."
        )
        # Later releases can requantize some layers of a quantized checkpoint on loading.
        online = "Online" in (vllm.lookup("quantization", requested) or {}).get(
            "class", ""
        ) or requested.startswith("mxfp")
        yield (warning if online else error)(
            f"--quantization is {requested}, and the checkpoint is {stored}.",
            "Leave out --quantization.",
            predicts=predicts,
            where=config.where("quantization_config"),
            mends=[Mend({"quantization": None})],
        )


@rule(
    "quantization.not-quantized",
    signatures=[
        "Cannot find the config file for",
        r"Config\.__init__\(\) missing \d+ required.*:get_quant_config",
    ],
)
def not_quantized(
    model: Model, config: Config, precision: Precision, vllm: Release
) -> Iterator[Problem]:
    """`--quantization` names a method that needs a quantized checkpoint, and this one is plain.

    Predicts: `Cannot find the config file for awq`

    Fix: leave the flag out, serve a checkpoint made with that method, or quantize on loading with
    `fp8`.
    """
    name = precision.requested
    files = (vllm.lookup("quantization", name) or {}).get("files")
    described = config.quantization or any("quantization" in key for key in config.overrides)
    if files is None or described or not name.startswith(NEED_A_CHECKPOINT):
        return
    if not any(found.endswith(tuple(files)) for found in model.names) and model.lacks(*files):
        fix = (
            f"Leave out --quantization, or serve a checkpoint that was made with {name}. "
            "Only methods such as fp8 quantize on loading."
        )
        yield error(
            f"--quantization {name} needs a quantized checkpoint, and this one is not.",
            fix,
            predicts=f"Cannot find the config file for {name}",
            mends=[Mend({"quantization": None}, "quantization")],
        )


@rule(
    "quantization.dtype",
    lists="quantization",
    signatures=["is not supported for quantization method"],
)
def dtype(precision: Precision, launch: Launch, vllm: Release) -> Iterator[Problem]:
    """The method's kernels do not take the dtype that the launch would use.

    Predicts: `torch.bfloat16 is not supported for quantization method awq. Supported dtypes:
    [torch.float16]`

    Fix: pass a dtype that it takes, or leave out `--quantization` so that vLLM picks Marlin's
    kernels.
    """
    allowed = (vllm.lookup("quantization", precision.method) or {}).get("dtypes")
    if allowed and precision.dtype and precision.dtype not in allowed:
        fix = f"Use --dtype {either(name for name in allowed if 'float8' not in name)}"
        fix += (
            ", or leave out --quantization."
            if precision.requested in ("awq", "gptq") and precision.dtype == "bfloat16"
            else "."
        )
        predicts = (
            f"torch.{precision.dtype} is not supported for quantization method {precision.method}."
        )
        mends = [Mend({"dtype": name}) for name in ("bfloat16", "float16") if name in allowed]
        mends += [Mend({"quantization": None})] if precision.stored else []
        yield error(
            f"{precision.method} does not work in {precision.dtype}.",
            fix,
            predicts=predicts,
            mends=mends,
        )


@rule(
    "quantization.capability",
    lists="quantization",
    signatures=[
        r"is not supported for the current GPU\. Min",
        "type fp8e4nv not supported in this architecture",
    ],
)
def capability(precision: Precision, target: Target, vllm: Release) -> Iterator[Problem]:
    """The GPU is older than the method's kernels.

    Predicts: `The quantization method awq is not supported for the current GPU. Minimum capability:
    75. Current capability: 70.`

    Fix: use a newer GPU, or a checkpoint in a format that this one runs.
    """
    needed = (vllm.lookup("quantization", precision.method) or {}).get("capability")
    if (
        not needed
        or not target.visible_devices()
        or not (own := target.capability)
        or own >= needed
    ):
        return
    # ModelOpt checkpoints name one method, and vLLM then picks among several by their contents.
    report = warning if precision.method.startswith("modelopt") else error
    message = (
        f"{precision.method} needs compute capability {needed / 10}, "
        f"and the {target.visible_devices()[0].name or 'GPU'} has {own / 10}."
    )
    predicts = (
        f"The quantization method {precision.method} is not supported for the current GPU. "
        f"Minimum capability: {needed}. Current capability: {own}."
    )
    yield report(
        message, "Use a newer GPU, or a GPTQ or unquantized checkpoint.", predicts=predicts
    )


@rule(
    "quantization.settings",
    signatures=[
        "weight quantization is supported for (?:AWQ|GPTQ)",
        "Unsupported quantization config: bits",
    ],
)
def settings(
    config: Config, precision: Precision, weights: Weights | None = None
) -> Iterator[Problem]:
    """An AWQ or GPTQ config has an unsupported bit width, or not its tensors' group size.

    Predicts: `Currently, only 4-bit weight quantization is supported for AWQ, but got 3 bits.`

    Fix: restore the `quantization_config` that the quantizer wrote.
    """
    if precision.stored not in BITS or precision.requested == "humming":
        return
    bits, group = config.quantization.get("bits"), config.quantization.get("group_size")
    fix, where = (
        "Restore the quantization_config that the quantizer wrote.",
        config.where("quantization_config"),
    )
    if type(bits) is int and bits not in BITS[precision.stored]:
        yield error(
            f"vLLM has no {precision.stored} kernel for {bits} bits.",
            "Use a 4-bit checkpoint.",
            where=where,
        )
    elif (
        weights
        and weights.decoder
        and type(group) is int
        and group > 0
        and not config.quantization.get("dynamic")
    ):
        name, hidden = (
            f"{weights.decoder.prefix}.0.self_attn.q_proj.scales",
            config.text.number("hidden_size") or 0,
        )
        if (shape := weights.shape(name)) and shape[0] < hidden // group:
            yield error(
                f"group_size is {group}, and {name} has groups of {hidden // max(shape[0], 1)}.",
                fix,
                predicts="exceeds dimension size",
                where=where,
            )


@rule(
    "quantization.package",
    before="0.28.0",
    signatures=[
        "Please install bitsandbytes",
        "No module named 'bitsandbytes'",
        "bitsandbytes version is wrong",
    ],
)
def package(precision: Precision, launch: Launch, target: Target) -> Iterator[Problem]:
    """The launch uses bitsandbytes, which vLLM does not install.

    Predicts: `Please install bitsandbytes`

    Fix: install it beside vLLM.
    """
    if "bitsandbytes" in (precision.method, launch.text("load_format")) and not target.version(
        "bitsandbytes"
    ):
        yield error(
            "The launch uses bitsandbytes, which is not installed.",
            "Run `pip install bitsandbytes`.",
            predicts="Please install bitsandbytes",
        )
