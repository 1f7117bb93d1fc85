"""KV connectors: `--kv-transfer-config`."""

from collections.abc import Iterator
from typing import Any

from vllm_preflight.plugin import (
    Launch,
    Problem,
    Release,
    Serving,
    Target,
    Unknown,
    did_you_mean,
    error,
    rule,
    versions,
    warning,
)
from vllm_preflight_checks.words import either

ROLES = ("kv_producer", "kv_consumer", "kv_both")
RENAMED = {"SharedStorageConnector": "ExampleConnector", "LMCacheConnector": "LMCacheConnectorV1"}
# How a connector's name starts: the modules of which it needs one, and the package that has it.
NEEDS = {
    "LMCache": (("lmcache",), "lmcache"),
    "Nixl": (("nixl", "rixl", "nixl_rocm"), "nixl"),
    "Mooncake": (("mooncake",), "mooncake-transfer-engine"),
    "MoRIIO": (("mori",), "mori"),
    "FlexKV": (("flexkv",), "flexkv"),
    "UCM": (("ucm",), "uc-manager"),
}


def connectors(launch: Launch) -> list[dict[str, Any]]:
    """The connector's settings, and those of the children of a MultiConnector."""
    settings = launch.mapping("kv_transfer_config")
    children = (
        extra(settings).get("connectors")
        if settings.get("kv_connector") == "MultiConnector"
        else None
    )
    found = [settings, *(children if isinstance(children, list) else ())]
    return [
        entry
        for entry in found
        if isinstance(entry, dict) and isinstance(entry.get("kv_connector"), str)
    ]


def extra(settings: dict[str, Any]) -> dict[str, Any]:
    found = settings.get("kv_connector_extra_config")
    return found if isinstance(found, dict) else {}


@rule("connector.unknown", lists="connectors", signatures=["Unsupported connector type"])
def unknown(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """The connector is not registered in this vLLM, and no module path is given.

    Predicts: `Unsupported connector type: SharedStorageConnector`

    Fix: use its present name, or add `kv_connector_module_path`.
    """
    for settings in connectors(launch):
        name = settings["kv_connector"]
        if vllm.has("connectors", name) or (
            settings.get("kv_connector_module_path") and vllm >= "0.9.0"
        ):
            continue
        last, first = vllm.history("connectors", name)
        fix = (
            did_you_mean(name, vllm.names("connectors"))
            or "For a connector from another package, add kv_connector_module_path."
        )
        if vllm.has("connectors", RENAMED.get(name, "")):
            fix = f"Use {RENAMED[name]}."
        elif first:
            fix = f"Upgrade to vLLM {first} or later."
        message = (
            f"The connector {name} was removed after vLLM {last}."
            if last
            else f"This vLLM has no connector {name}."
        )
        yield error(message, fix, predicts=f"Unsupported connector type: {name}")


@rule(
    "connector.role",
    signatures=[
        "(?:argument --kv-transfer-config: .*)?"
        "(?:Please specify kv_(?:disagg_)?role|Unsupported kv_role)"
    ],
)
def role(launch: Launch) -> Iterator[Problem]:
    """A connector has no `kv_role`, or one that does not exist.

    Predicts: `Please specify kv_role when kv_connector is set`

    Fix: add `kv_producer`, `kv_consumer` or `kv_both`.
    """
    for settings in connectors(launch):
        if (given := settings.get("kv_role")) not in ROLES:
            message = f"The connector {settings['kv_connector']} has " + (
                f"the unknown role {given!r}." if given else "no kv_role."
            )
            predicts = (
                f"Unsupported kv_role: {given}"
                if given
                else "Please specify kv_role when kv_connector is set"
            )
            yield error(message, f'Set "kv_role" to {either(ROLES)}.', predicts=predicts)


@rule(
    "connector.module",
    signatures=[
        r"No module named '(?:lmcache|nixl|mooncake|ucm)\b",
        "NIXL is not available",
        "Please install mooncake",
    ],
)
def module(launch: Launch, target: Target, vllm: Release) -> Iterator[Problem]:
    """The package that implements a connector is not installed.

    Predicts: `ModuleNotFoundError: No module named 'lmcache'`

    Fix: install the package beside vLLM.
    """
    for settings in connectors(launch):
        name, path = settings["kv_connector"], settings.get("kv_connector_module_path")
        modules, package = next(
            (needs for start, needs in NEEDS.items() if name.startswith(start)), ((), "")
        )
        if (
            isinstance(path, str)
            and path
            and (vllm >= "0.20.0" or not vllm.has("connectors", name))
        ):
            modules = (path.partition(".")[0],)
        if (
            not modules
            or modules == ("vllm",)
            or any(other.startswith(package or modules[0]) for other in target.packages)
        ):
            continue
        if target.modules is None and not (target.packages_complete and package):
            raise Unknown("the installed packages are not all known")
        if not set(modules) & set(target.modules or ()):
            # An offline script can also import from its own folder, and an import hook from
            # anywhere.
            report = (
                error
                if package and (target.modules is not None or launch.interface != "api")
                else warning
            )
            fix = (
                f"Run `pip install {package}`."
                if package
                else "Install its package, or put its folder on PYTHONPATH."
            )
            yield report(
                f"{name} needs the module {modules[0]}, which is not installed.",
                fix,
                predicts=f"No module named {modules[0]!r}",
            )


@rule(
    "connector.conflict",
    since="0.21.0",
    signatures=["is incompatible with PYTORCH_CUDA_ALLOC_CONF"],
)
def conflict(launch: Launch, target: Target) -> Iterator[Problem]:
    """A connector beside expandable CUDA segments, or a UCM too old for this vLLM.

    Predicts: `KV connector X is incompatible with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`

    Fix: unset the allocator setting, or upgrade UCM.
    """
    for settings in connectors(launch)[:1]:
        name = settings["kv_connector"]
        own_allocator = launch.get("enable_sleep_mode") or launch.get("enable_cumem_allocator")
        if (
            "expandable_segments:True" in target.env.get("PYTORCH_CUDA_ALLOC_CONF", "")
            and not own_allocator
        ):
            predicts = (
                f"KV connector {name} is incompatible with "
                "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
            )
            yield error(
                f"{name} cannot be used with expandable_segments:True.",
                "Remove that from PYTORCH_CUDA_ALLOC_CONF.",
                predicts=predicts,
            )
        if name == "UCMConnector" and versions.between(
            target.packages.get("uc-manager"), "0.3.0", "0.5.0"
        ):
            yield error(
                "This uc-manager's connector lacks the kv_cache_config argument that vLLM passes "
                "from 0.21.0.",
                "Upgrade uc-manager, or use vLLM 0.20.2 or earlier.",
            )


@rule(
    "connector.hybrid-model",
    since="0.11.0",
    before="0.22.1",
    signatures=["Hybrid KV cache manager is disabled but failed"],
)
def hybrid_model(launch: Launch, serving: Serving | None = None) -> Iterator[Problem]:
    """A connector turns off the hybrid KV cache manager, which Mamba-like models need.

    Predicts: `Hybrid KV cache manager is disabled but failed to convert the KV cache specs to one
    unified type.`

    Fix: use a connector that supports hybrid models, with `--no-disable-hybrid-kv-cache-manager`.
    """
    if (
        connectors(launch)
        and serving
        and "hybrid" in serving.traits
        and launch.get("disable_hybrid_kv_cache_manager") is not False
    ):
        fix = (
            "Use a connector that supports hybrid models, "
            "and add --no-disable-hybrid-kv-cache-manager."
        )
        predicts = (
            "Hybrid KV cache manager is disabled but failed to convert the KV cache specs to one "
            "unified type."
        )
        yield warning(
            "A connector turns off the hybrid KV cache manager, "
            f"which {serving.architecture} needs.",
            fix,
            predicts=predicts,
        )


def captures_full_graphs(launch: Launch, serving: Serving | None) -> bool:
    compilation = launch.mapping("compilation_config")
    mode = compilation.get("cudagraph_mode")
    if launch.get("enforce_eager") or (serving and serving.runner == "pooling"):
        return False
    if mode is not None:
        return "FULL" in str(mode).upper() or mode == 2 or isinstance(mode, list)
    return compilation.get("level") in (None, 3) and compilation.get("use_cudagraph") is not False


@rule(
    "connector.ucm-layerwise",
    since="0.11.0",
    before="0.11.1",
    signatures=["^(?:AssertionError|assert).{0,400}:_get_connector_metadata"],
)
def ucm_layerwise(
    launch: Launch, target: Target, serving: Serving | None = None
) -> Iterator[Problem]:
    """UCM's layer-wise connector crashes vLLM 0.11.0 in the warm-up for full CUDA graphs.

    The warm-up calls the connector's per-layer hooks while no connector metadata is bound.

    Predicts: `AssertionError` in `_get_connector_metadata`

    Fix: use piecewise graphs or `--enforce-eager`, remove `use_layerwise`, or upgrade to vLLM
    0.11.1.
    """
    ucm = target.packages.get("uc-manager")
    for settings in connectors(launch):
        options = extra(settings)
        if (
            settings["kv_connector"] != "UCMConnector"
            or target.vendor == "ascend"
            or not captures_full_graphs(launch, serving)
        ):
            continue
        if versions.between(ucm, "0.5.0rc1") and isinstance(
            file := options.get("UCM_CONFIG_FILE"), str
        ):
            options = launch.read_yaml(file)
        patched = target.env.get("ENABLE_UCM_PATCH", "").lower() in (
            "1",
            "true",
        ) and not versions.between(ucm, before="0.4.0rc1")
        if (
            not options.get("use_layerwise")
            or "hit_ratio" in options
            or patched
            or (ucm and not versions.between(ucm, "0.3.0", "0.7.0"))
        ):
            continue
        ways = (
            """Add --compilation-config '{"cudagraph_mode": "PIECEWISE"}' or --enforce-eager, """
            """remove use_layerwise (the text "false" counts as on), or upgrade to vLLM 0.11.1."""
        )
        ways += (
            "" if versions.between(ucm, before="0.4.0rc1") else " ENABLE_UCM_PATCH=1 also works."
        )
        report = error if versions.between(ucm, "0.3.0", "0.5.0") else warning
        yield report(
            "UCMConnector with use_layerwise crashes vLLM 0.11.0 while it warms up full CUDA "
            "graphs.",
            ways,
            predicts="AssertionError, in _get_connector_metadata",
        )
