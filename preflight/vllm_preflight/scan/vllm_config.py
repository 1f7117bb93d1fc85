"""Tell a file for `vllm serve --config` from the settings of other programs."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from vllm_preflight.catalog.release import all_releases
from vllm_preflight.launch.argv import latest_entry
from vllm_preflight.launch.launch import Request, flag_for
from vllm_preflight.launch.values import closest
from vllm_preflight.scan.documents import Node
from vllm_preflight.scan.found import Found, Site

TELLING = re.compile(
    r"parallel-size|max-model-len|gpu-memory-util|served-model|max-num-|kv-cache|-parser|enforce-eager|prefix-caching"
)


def read(settings: Node, text: str, path: str, host: Site) -> Iterator[Found]:
    flags = [flag_for(key) for key in settings]
    named = "vllm" in os.path.basename(path).lower() or "vllm serve" in text
    strange = [flag for flag in flags if not latest_entry(flag)]
    telling = any(map(TELLING.search, flags)) or (named and "model" in settings)
    if not telling or len(strange) * 2 > len(flags) or not path.lower().endswith((".yaml", ".yml")):
        return
    names = all_releases()[-1].names("flags")
    # vLLM's own manual writes keys with dashes, and other programs' settings seldom have them.
    if not any("-" in key for key in settings) and not all(
        closest(flag, names, 0.8) for flag in strange
    ):
        return
    if re.search(r"(?m)^[^#\n]*(\$\{|\{\{)", text):
        host = replace(host, doubt="the file is a template")
    yield Found(Request("serve", None, ("--config", path)), host, settings.line)
