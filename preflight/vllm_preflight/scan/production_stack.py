"""The values of vLLM's production-stack chart, which turns keys into flags."""

from collections.abc import Iterator
from dataclasses import replace

from vllm_preflight.launch.launch import Request
from vllm_preflight.scan import kubernetes
from vllm_preflight.scan.documents import Node
from vllm_preflight.scan.found import Found, Site, count_in, mebibytes, unknown
from vllm_preflight.scan.image import Image

VALUES = {
    "tensorParallelSize": "--tensor-parallel-size",
    "pipelineParallelSize": "--pipeline-parallel-size",
    "maxModelLen": "--max-model-len",
    "dtype": "--dtype",
    "maxNumSeqs": "--max-num-seqs",
    "maxLoras": "--max-loras",
    "gpuMemoryUtilization": "--gpu-memory-utilization",
    "runner": "--runner",
    "convert": "--convert",
}
SWITCHES = {
    "enablePrefixCaching": "--enable-prefix-caching",
    "enableChunkedPrefill": "--enable-chunked-prefill",
}


def read(values: Node, host: Site) -> Iterator[Found]:
    for spec in values.child("servingEngineSpec").children("modelSpec"):
        config = spec.child("vllmConfig")
        words = [spec.text("modelURL") or unknown("modelURL")]
        for key, flag in VALUES.items():
            words += [flag, config.text(key)] if config.text(key) else []
        words += [flag for key, flag in SWITCHES.items() if config.text(key).lower() == "true"]
        words += ["--enable-lora"] if spec.text("enableLoRA").lower() == "true" else []
        words += ["--enable-auto-tool-choice"] if spec.text("enableTool").lower() == "true" else []
        words += (
            ["--tool-call-parser", spec.text("toolCallParser")]
            if spec.text("toolCallParser")
            else []
        )
        words += ["--revision", spec.text("modelRevision")] if spec.text("modelRevision") else []
        site = Image(f"{spec.text('repository')}:{spec.text('tag')}").site(host.folder)
        kind = spec.text("requestGPUType") or "nvidia.com/gpu"
        site = replace(
            kubernetes.with_env(site, spec, {}),
            devices=count_in(spec.text("requestGPU")) if kind == "nvidia.com/gpu" else None,
            several_nodes="raySpec" in spec,
            shm_mib=mebibytes(spec.text("shmSize"), decimal=True),
            env_open="envFromSecret" in spec,
            doubt=host.doubt,
        )
        words += [kubernetes.substituted(word, site.env) for word in config.words("extraArgs")]
        yield Found(Request("serve", None, tuple(words)), site, spec.line_of("vllmConfig"))
