"""Pods, wherever a workload keeps their template, and KServe's predictors."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from vllm_preflight.launch.launch import Request
from vllm_preflight.scan.docker import DEFAULT_SHM_MIB
from vllm_preflight.scan.documents import Node
from vllm_preflight.scan.found import Found, Site, count_in, known, mebibytes, unknown
from vllm_preflight.scan.image import Image
from vllm_preflight.scan.invocation import in_container, launches

VENDORS = {
    r"nvidia\.com/gpu": "nvidia",
    r"amd\.com/gpu": "amd",
    r"(?i)huawei\.com/(ascend[\w-]*|npu)": "ascend",
}
ONE_POD_EACH = (
    "Pod",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "Job",
    "CronJob",
    "Service",
    "InferenceService",
    "ServingRuntime",
    "ClusterServingRuntime",
    "Rollout",
    "DeploymentConfig",
)
KSERVE_FLAG = re.compile(
    r"--(model-name|backend|task|http-port|grpc-port|workers|max-threads|max-asyncio-workers"
    r"|enable-(grpc|docs-url|latency-logging)|configure-logging|log-config-file|access-log-format"
    r"|predictor-.*|grpc-max-.*|tensor-input-names|return-.*(ids|probabilities|logits)|event-loop"
    r"|disable-lower-case|disable-special-tokens|enable-predictor-health-check)"
)
KSERVE_NAMES = {
    "--model-dir": "--model",
    "--model-id": "--model",
    "--model-revision": "--revision",
    "--max-length": "--max-model-len",
}
# The runtime has flags of its own, and a second backend for models that vLLM lacks.
KSERVE_FORGIVES = ("flags.unknown", "flags.syntax", "architecture.")
DEFAULT_MODEL_FOLDER = "/mnt/models"


def read(documents: list[Node], host: Site) -> Iterator[Found]:
    objects = [item for document in documents for item in document.children("items") or [document]]
    maps = {
        o.child("metadata").text("name"): o.child("data")
        for o in objects
        if o.text("kind") == "ConfigMap"
    }
    for item in objects:
        several_nodes = item.text("kind") not in ONE_POD_EACH
        for pod in pods(item, set()):
            for container in pod.children("containers"):
                site = site_of(container, pod, maps, host)
                yield from in_pod(container, replace(site, several_nodes=several_nodes))
        predictor = item.child("spec", "predictor")
        if item.text("kind") == "InferenceService":
            yield from kserve(predictor, site_of(predictor.child("model"), predictor, maps, host))


def pods(value: Any, seen: set[int]) -> Iterator[Node]:
    if isinstance(value, (Node, list)) and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, Node) and "containers" in value:
            yield value
        for item in value.values() if isinstance(value, Node) else value:
            yield from pods(item, seen)


def in_pod(container: Node, site: Site) -> list[Found]:
    command, args = (
        [substituted(word, site.env) for word in container.words(key)]
        for key in ("command", "args")
    )
    line = container.line_of("args", "command")
    return in_container(Image(container.text("image")), command or None, args, site, line)


def substituted(word: str, env: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        return env.get(match[1], unknown(match[1]))[: 1 << 16] if match[1] else "$"

    return re.sub(r"\$\$|\$\(([A-Za-z_][\w.-]*)\)", value, word)


def with_env(site: Site, container: Node, maps: Mapping[str, Node]) -> Site:
    for source in container.children("envFrom"):
        data = maps.get(source.child("configMapRef").text("name") or unknown("name"))
        if data is None:
            site = replace(site, env_open=True)
        else:
            site = site.with_env({source.text("prefix") + name: data.text(name) for name in data})
    for item in container.children("env"):
        name, reference = item.text("name"), item.child("valueFrom", "configMapKeyRef")
        value = substituted(item.text("value"), site.env)
        if "valueFrom" in item:
            value = maps.get(reference.text("name"), Node()).text(reference.text("key")) or unknown(
                name
            )
        site = site.with_env({name: value})
    return site


def site_of(container: Node, pod: Node, maps: Mapping[str, Node], host: Site) -> Site:
    site = with_env(Image(container.text("image")).site(host.folder), container, maps)
    volumes = {volume.text("name"): volume for volume in pod.children("volumes")}
    mounts: dict[str, str | None] = {}
    shm: float | None = None if pod.text("hostIPC").lower() == "true" else DEFAULT_SHM_MIB
    for mount in container.children("volumeMounts"):
        volume = volumes.get(mount.text("name"), Node())
        source = volume.child("hostPath").text("path")
        whole = os.path.join(source, mount.text("subPath"))
        mounts[mount.text("mountPath")] = (
            host.here(whole) if source and "subPathExpr" not in mount else None
        )
        if mount.text("mountPath").rstrip("/") == "/dev/shm":
            shm = mebibytes(volume.child("emptyDir").text("sizeLimit"), decimal=True)
    resources = container.child("resources")
    for amounts in (resources.child("requests"), resources.child("limits")):
        for name in amounts:
            for pattern, vendor in VENDORS.items():
                if re.fullmatch(pattern, name):
                    site = replace(site, vendor=vendor, devices=count_in(amounts.text(name)))
    if container.child("securityContext").text("privileged").lower() == "true":
        site = replace(site, devices=None)
    workdir = container.text("workingDir") or site.workdir
    return replace(
        site, mounts=mounts, workdir=workdir, shm_mib=None if host.doubt else shm, doubt=host.doubt
    )


def kserve(predictor: Node, site: Site) -> Iterator[Found]:
    """The runtime, which is defined elsewhere, decides the release and the shared memory."""
    model = predictor.child("model")
    args = [substituted(word, site.env) for word in model.words("args")]
    site = replace(site, shm_mib=None, env_open=True, several_nodes="workerSpec" in predictor)
    line, form = model.line_of("args"), model.child("modelFormat").text("name").lower()
    if "command" in model:
        yield from launches([*model.words("command"), *args], site, line)
    elif (form == "huggingface" or "vllm" in form + model.text("runtime")) and not re.search(
        r"--backend[= ]huggingface", " ".join(args)
    ):
        uri = model.text("storageUri")
        name = (
            uri.removeprefix("hf://") if re.fullmatch("hf://[^:]+", uri) else DEFAULT_MODEL_FOLDER
        )
        flags = list(vllm_flags(args))
        if not any(word.partition("=")[0] == "--model" for word in flags):
            flags = ["--model", name, *flags]
        yield Found(
            Request("module", None, tuple(flags)), replace(site, forgiven=KSERVE_FORGIVES), line
        )


def vllm_flags(args: list[str]) -> Iterator[str]:
    own = False
    for word in args:
        if word.startswith("--") or not known(word[:1]):
            typed, equals, value = word.partition("=")
            name = typed.replace("_", "-")
            own = bool(KSERVE_FLAG.fullmatch(name)) or (own and not word.startswith("--"))
            word = KSERVE_NAMES.get(name, typed) + equals + value
        if not own:
            yield word
