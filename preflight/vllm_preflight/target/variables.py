"""The environment variables that checks may read. No other reaches a target, so no secret does."""

from collections.abc import Mapping

from vllm_preflight.catalog.tables import project

VISIBILITY = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ASCEND_RT_VISIBLE_DEVICES",
)
READ = """
    ENABLE_UCM_PATCH HF_HUB_OFFLINE NCCL_SHM_DISABLE PYTORCH_CUDA_ALLOC_CONF
    VLLM_ALLOW_LONG_MAX_MODEL_LEN VLLM_ATTENTION_BACKEND VLLM_DISABLE_COMPILE_CACHE VLLM_DP_SIZE
    VLLM_ENABLE_CUDA_COMPATIBILITY VLLM_MLA_DISABLE VLLM_MODEL_REDIRECT_PATH
    VLLM_OPTIMIZATION_LEVEL VLLM_PLUGINS VLLM_PORT VLLM_USE_FLASHINFER_SAMPLER VLLM_USE_MODELSCOPE
    VLLM_USE_V1 VLLM_USE_V2_MODEL_RUNNER VLLM_VERSION
"""


def kept(env: Mapping[str, str]) -> dict[str, str]:
    valued = {name: masked(env[name]) for name in (*VISIBILITY, *READ.split()) if name in env}
    return valued | {name: "set" for name in presence_only() if name in env}


def presence_only() -> list[str]:
    """Those whose value is not kept: no check reads it, and an address may hold a password."""
    runs = project("vllm").table("facts").runs("removed variables")
    return ["RAY_ADDRESS", *(name for run in runs for name in run.value)]


def masked(value: str) -> str:
    """A value may be an address with a password, or run on into the next assignment."""
    if not any(sign in value for sign in ("@", "=", "hf_", "sk-")):
        return value
    from vllm_preflight.launch.launch import Request
    from vllm_preflight.launch.secrets import masker

    return masker(Request("command", None))(value)
