"""Ascend NPUs: the plugin's stack, CANN's libraries, and the limits of the 310P."""

import re
from collections.abc import Iterator

from vllm_preflight.plugin import (
    Checkpoint,
    Launch,
    Precision,
    Problem,
    Release,
    Target,
    error,
    rule,
    versions,
    warning,
)
from vllm_preflight_checks.packages import minor
from vllm_preflight_checks.words import some

# From this vllm-ascend on: the CANN and torch that it was tested with. From the project's
# versioning table and the metadata of its wheels; None where neither says.
TESTED_WITH = {
    "0.7.3": ("8.1.RC1", "2.5.1"),
    "0.8.4rc1": ("8.0.0", "2.5.1"),
    "0.8.5rc1": ("8.1.RC1", "2.5.1"),
    "0.9.1rc2": ("8.2.RC1", "2.5.1"),
    "0.9.2rc1": ("8.1.RC1", "2.5.1"),
    "0.10.0rc1": ("8.2.RC1", "2.7.1"),
    "0.11.0rc1": ("8.3.RC1", "2.7.1"),
    "0.11.0rc2": ("8.3.RC2", "2.7.1"),
    "0.12.0rc1": ("8.3.RC2", "2.8.0"),
    "0.13.0rc2": ("8.5.0", "2.8.0"),
    "0.14.0rc1": ("8.5.0", "2.9.0"),
    "0.16.0rc1": ("8.5.1", "2.9.0"),
    "0.20.2rc1": ("9.0.0", "2.10.0"),
    "0.23.0rc1": ("9.0.1", "2.10.0"),
    "0.23.0": ("9.1.0", "2.10.0"),
    "0.24.0rc1": ("9.0.1", "2.10.0"),
    "0.26.0rc1": ("9.1.0", "2.10.0"),
    "0.27.0rc1": None,
    "0.35.0rc1": ("9.2.1", "2.13.0"),
    "0.35.1": None,
}
SOURCE_OF = {
    "libascend_hal.so": (
        "mount the host's /usr/local/Ascend/driver, and add its lib64/driver to LD_LIBRARY_PATH"
    ),
    "libascendcl.so": "source the CANN toolkit's set_env.sh",
    "libhccl.so": "source the CANN toolkit's set_env.sh",
    "libatb.so": "install NNAL, and source nnal/atb/set_env.sh",
}


def family(name: str) -> str | None:
    """The chip family in the words of vllm-ascend's builds, from any of a chip's names."""
    patterns = {
        "310P": "310P",
        "A2": r"910B\d|^A2$",
        "A3": r"^Ascend910$|910_93|910C|^A3$",
        "A5": r"950|^A5$",
    }
    return next(
        (found for found, pattern in patterns.items() if re.search(pattern, name, re.IGNORECASE)),
        None,
    )


def own_family(target: Target) -> str | None:
    return family(target.devices[0].name) if target.devices and target.vendor == "ascend" else None


@rule(
    "packages.ascend-plugin",
    signatures=[
        "(?:ImportError|ModuleNotFoundError).*vllm_ascend",
        r"argument --quantization\S* invalid choice: 'ascend'",
    ],
)
def plugin(target: Target, vllm: Release) -> Iterator[Problem]:
    """vllm-ascend is missing, or made for another vLLM.

    It patches vLLM's internals, so the two go in step.

    Predicts: `Failed to infer device type`, or an `ImportError` from `vllm_ascend`

    Fix: install the vllm-ascend that has vLLM's version.
    """
    if "vllm" not in target.packages or (
        target.vendor != "ascend" and "vllm-ascend" not in target.packages
    ):
        return
    installed, own = target.version("vllm-ascend"), target.env.get("VLLM_VERSION") or vllm.version
    wanted = ".".join(map(str, minor(own)))
    if not installed:
        yield error(
            "The devices are Ascend NPUs, and vllm-ascend is not installed.",
            f"Run `pip install --pre 'vllm-ascend=={wanted}.*'`.",
            predicts="Failed to infer device type",
        )
    elif minor(installed) != minor(own) and (0, 1) not in (minor(installed), minor(own)):
        released = not re.search(r"dev|\+g", installed + own)
        report = error if released and abs(minor(installed)[-1] - minor(own)[-1]) > 1 else warning
        fix = f"Install vllm-ascend {wanted}.*, or vLLM {'.'.join(map(str, minor(installed)))}.*."
        yield report(
            f"vllm-ascend {installed} is not made for vLLM {own}.",
            fix,
            predicts="ImportError, from vllm_ascend",
        )


@rule(
    "packages.ascend-stack",
    signatures=[
        r"(?:libtorch_npu|libop_plugin\w*)\.so: undefined symbol",
        "Failed to load the backend extension: torch_npu",
    ],
)
def stack(target: Target) -> Iterator[Problem]:
    """torch, torch-npu, CANN and NNAL are not a set that vllm-ascend was tested with.

    The published sets are tested stacks, not limits, so most differences are warnings.

    Predicts: `undefined symbol` in `libtorch_npu.so` or `libop_plugin_atb.so`

    Fix: install the versions that the finding names.
    """
    installed, torch, npu = map(target.packages.get, ("vllm-ascend", "torch", "torch-npu"))
    if not installed:
        return
    sets = [tested for first, tested in TESTED_WITH.items() if versions.between(installed, first)]
    cann, wanted = (sets[-1] if sets else None) or (None, None)
    if torch and npu and minor(torch) != minor(npu):
        yield error(
            f"torch-npu {npu} does not go with torch {torch}.",
            f"Install torch and torch-npu {wanted or 'of one version'}.",
            predicts="libtorch_npu.so: undefined symbol",
        )
    elif torch and wanted and minor(torch) != minor(wanted):
        yield warning(
            f"vllm-ascend {installed} is built for torch {wanted}, and {torch} is installed.",
            f"Install torch and torch-npu {wanted}; vLLM's own pin does not apply on Ascend.",
        )
    if target.cann and cann and minor(target.cann) != minor(cann):
        yield warning(
            f"vllm-ascend {installed} was tested with CANN {cann}, and this is {target.cann}.",
            f"If the launch fails in an operator, use CANN {cann}.",
        )
    if target.cann and (nnal := target.ascend.get("nnal")) and minor(nnal) != minor(target.cann):
        yield warning(
            f"NNAL is {nnal}, and the CANN toolkit is {target.cann}.",
            "Install both from the same CANN release.",
        )


@rule(
    "packages.mindie-turbo",
    since="0.8.0",
    signatures=[r"_safetensors_weights_iterator\(\) takes 1 positional argument"],
)
def mindie_turbo(
    target: Target, launch: Launch, checkpoint: Checkpoint | None = None
) -> Iterator[Problem]:
    """MindIE Turbo 2.0rc1 breaks weight loading on vLLM 0.8.0 and later.

    It replaces vLLM's safetensors iterator with a function of one argument, and vLLM passes two.
    The NPU worker imports it unasked, until vllm-ascend 0.10.0rc1.

    Predicts: `TypeError: _safetensors_weights_iterator() takes 1 positional argument but 2 were
    given`

    Fix: uninstall it, or use vLLM 0.7.3 with vllm-ascend 0.7.3.
    """
    turbo, ascend = target.packages.get("mindie-turbo"), target.packages.get("vllm-ascend")
    if (
        not versions.between(turbo, "2.0rc1", "2.0rc2")
        or versions.between(ascend, "0.10.0rc1")
        or not (ascend or target.vendor == "ascend")
    ):
        return
    other_loader = launch.text("load_format", "auto") not in ("auto", "safetensors") or (
        checkpoint and checkpoint.pickled
    )
    if not other_loader and target.env.get("VLLM_OPTIMIZATION_LEVEL") != "0":
        fix = (
            "Run `pip uninstall mindie-turbo`, or use the pairing that it was made for: "
            "vLLM 0.7.3 with vllm-ascend 0.7.3."
        )
        predicts = (
            "TypeError: _safetensors_weights_iterator() takes 1 positional argument but 2 were "
            "given"
        )
        yield (error if ascend else warning)(
            f"mindie-turbo {turbo} breaks the loading of safetensors from vLLM 0.8.0 on.",
            fix,
            predicts=predicts,
        )


@rule(
    "device.ascend-libraries",
    signatures=[
        r"lib(?:atb|ascend\w*|hccl|acl\w*)\.so: cannot open shared object file(?:.*vllm_ascend)?"
    ],
)
def libraries(target: Target) -> Iterator[Problem]:
    """The loader cannot find a library of the Ascend driver, the CANN toolkit or NNAL.

    Predicts: `libatb.so: cannot open shared object file`

    Fix: source each `set_env.sh` in the shell or service that runs vLLM.
    """
    missing = [name for name in target.ascend.get("missing_libraries", ()) if name in SOURCE_OF]
    if missing and (target.vendor == "ascend" or "vllm-ascend" in target.packages):
        steps = some(dict.fromkeys(SOURCE_OF[name] for name in missing))
        yield error(
            f"The loader cannot find {some(missing, 4)}.",
            f"Before the launch, {steps}.",
            predicts=f"{missing[0]}: cannot open shared object file",
        )


@rule(
    "device.ascend-chip",
    signatures=["does not match the installed version's device type", "error code is 207004"],
)
def chip(target: Target) -> Iterator[Problem]:
    """vllm-ascend was built for another chip family, or the visible NPUs are out of order.

    Predicts: `Current device type does not match the installed version's device type`, or error
    207004

    Fix: use the image or build for this family, and list the devices in rising order.
    """
    built, own = family(target.ascend.get("built_for", "")), own_family(target)
    if built and own and built != own:
        report = (
            error if versions.between(target.packages.get("vllm-ascend"), "0.12.0rc1") else warning
        )
        yield report(
            f"vllm-ascend was built for {built} chips, and these are {own}.",
            f"Use the image for {own}, or build vllm-ascend on this machine.",
            predicts="Current device type does not match the installed version's device type",
        )
    numbers = [
        int(n) for n in re.findall(r"\d{1,9}", target.env.get("ASCEND_RT_VISIBLE_DEVICES", ""))
    ]
    if numbers != sorted(numbers) and target.vendor in (None, "ascend"):
        fix = f"Set it to {','.join(map(str, sorted(numbers)))}."
        yield warning(
            "ASCEND_RT_VISIBLE_DEVICES is not in rising order, which the runtime refuses.",
            fix,
            predicts="error code is 207004",
        )


@rule("device.ascend-310p")
def limits_of_310p(
    target: Target, launch: Launch, precision: Precision, vllm: Release
) -> Iterator[Problem]:
    """The launch asks of a 310P what it lacks: bfloat16, graphs, Triton, or a long context.

    Predicts: an unsupported operator, or running out of memory

    Fix: pass `--dtype float16 --enforce-eager` and a short `--max-model-len`.
    """
    if own_family(target) != "310P":
        return
    if precision.dtype == "bfloat16":
        report = (
            error
            if versions.between(target.packages.get("vllm-ascend", vllm.nearest), before="0.23.1")
            else warning
        )
        yield report(
            "The launch would run in bfloat16, which the 310P lacks.", "Use --dtype float16."
        )
    if not launch.get("enforce_eager") and not launch.mapping("compilation_config").get(
        "cudagraph_mode"
    ):
        yield warning("The 310P does not run the default graph mode.", "Add --enforce-eager.")
    if not 0 < launch.get("max_model_len", -1) <= 32768:
        yield warning(
            "On the 310P the attention mask grows with the square of the length, "
            "and can fill the memory.",
            "Add a short length, such as --max-model-len 4096.",
        )
    if {"triton", "triton-ascend"} & target.packages.keys():
        yield warning(
            "Triton is installed, and the 310P does not support it.",
            "Run `pip uninstall triton triton-ascend`.",
        )
