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
    found = {name: env[name] for name in (*VISIBILITY, *READ.split()) if name in env}
    # For these only presence matters: an address may hold a password.
    removed = [
        name
        for run in project("vllm").table("facts").runs("removed variables")
        for name in run.value
    ]
    return {**found, **{name: "set" for name in ("RAY_ADDRESS", *removed) if name in env}}
