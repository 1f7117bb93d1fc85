"""Docker Compose services."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import replace

from vllm_preflight.scan import docker, dockerfile, documents
from vllm_preflight.scan.documents import Node
from vllm_preflight.scan.expansion import Scope
from vllm_preflight.scan.found import Found, Site, count_in, count_listed, env_file, unknown
from vllm_preflight.scan.image import Image
from vllm_preflight.scan.invocation import in_container


def read(text: str, host: Site) -> Iterator[Found]:
    host = replace(host, workdir=os.path.abspath(host.folder))
    variables = {"PWD": host.workdir or "", **env_file(host.read(".env") or "")}
    for document in documents.load(text, Scope(variables).text):
        services = document.child("services")
        for name in services:
            service = extended(services.child(name), services)
            stage = built(service, host)
            entrypoint, command = stage.entrypoint, stage.command or []
            if service.get("entrypoint") is not None:
                entrypoint, command = words(service, "entrypoint"), []
            if service.get("command") is not None:
                command = words(service, "command")
            site = site_of(service, stage.site, host.with_env(variables))
            line = service.line_of("command", "entrypoint", "build")
            yield from in_container(stage.image, entrypoint, command, site, line)


def built(service: Node, host: Site) -> dockerfile.Stage:
    """The service's image, from its Dockerfile if it has one that is here."""
    image, build = Image(service.text("image")), service.child("build")
    if "build" not in service:
        return dockerfile.Stage(image, image.site(host.folder))
    context = os.path.join(host.workdir or "", service.text("build") or build.text("context"))
    text = build.text("dockerfile_inline") or host.read(
        os.path.join(context, build.text("dockerfile") or "Dockerfile")
    )
    stages = dockerfile.stages_of(text or "", Site(context), pairs(build, "args", host))
    if stages and "target" not in build:
        return stages[-1]
    return dockerfile.Stage(Image(""), Site(host.folder, mounts={}, env_open=True))


def pairs(node: Node, key: str, host: Site) -> dict[str, str]:
    """From a mapping or a list of NAME=value. A name alone takes the host's value."""
    found: dict[str, object] = {}
    for item in node.listed(key):
        if isinstance(item, str):
            name, equals, value = item.partition("=")
            found[name] = value if equals else None
        elif isinstance(item, dict):
            found.update(item)
    return {n: v if isinstance(v, str) else host.env.get(n, unknown(n)) for n, v in found.items()}


def extended(service: Node, services: Node, depth: int = 0) -> Node:
    """The service with what it takes from another of the same file."""
    name = service.text("extends") or service.child("extends").text("service")
    if name not in services or service.child("extends").text("file") or depth > len(services):
        return service
    base, whole = extended(services.child(name), services, depth + 1), Node(service.line)
    whole.update({**base, **service})
    whole.lines = {**base.lines, **service.lines}
    whole["volumes"] = base.listed("volumes") + service.listed("volumes")
    whole["environment"] = base.listed("environment") + service.listed("environment")
    whole["env_file"] = base.listed("env_file") + service.listed("env_file")
    del whole["extends"]
    return whole


def words(service: Node, key: str) -> list[str]:
    if not isinstance(service.get(key), str):
        return service.words(key)
    try:
        return shlex.split(service.text(key))
    except ValueError:
        return [unknown("@")]


def site_of(service: Node, image: Site, host: Site) -> Site:
    site = image.with_env_files(
        host.read(item.text("path") if isinstance(item, Node) else str(item))
        for item in service.listed("env_file")
    )
    site = site.with_env(pairs(service, "environment", host))
    mounts = dict(
        docker.volume(item, host) for item in service.listed("volumes") if isinstance(item, str)
    )
    for item in service.children("volumes"):
        mounts[item.text("target")] = (
            host.here(item.text("source")) if item.text("type") == "bind" else None
        )
    mounts.update((text.partition(":")[0], None) for text in service.words("tmpfs"))
    site = replace(
        site,
        mounts={**(image.mounts or {}), **mounts},
        workdir=service.text("working_dir") or site.workdir,
        devices=gpus(service),
        doubt=host.doubt,
    )
    site = docker.with_device_files(site, service.words("devices"))
    if service.text("privileged").lower() == "true":
        site = replace(site, devices=None)
    if "extends" in service:
        return replace(site, env_open=True)
    return docker.with_shm(site, service.text("shm_size"), service.text("ipc"))


def gpus(service: Node) -> int | None:
    requests = service.child("deploy", "resources", "reservations").children("devices")
    counts = [
        count_in(request.text("count")) or count_listed(",".join(request.words("device_ids")))
        for request in requests or service.children("gpus")
    ]
    return sum(filter(None, counts)) if counts and all(counts) else None
