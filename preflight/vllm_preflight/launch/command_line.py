"""Tell which of vLLM's entry points a pasted command is."""

import os
import re
from collections.abc import Sequence

from vllm_preflight.launch.launch import Interface, Request


def request_for(words: Sequence[str]) -> Request:
    interface: Interface = "command"
    if len(words) > 1 and os.path.basename(words[0]) == "vllm" and words[1] == "serve":
        interface, words = "serve", words[2:]
    elif len(words) > 2 and words[1] == "-m" and re.fullmatch(r"vllm\..*api_server", words[2]):
        interface, words = "module", words[3:]
    elif len(words) > 1 and words[0] == "serve" and not os.path.exists("serve"):
        interface, words = "serve", words[1:]
    return Request(interface, None, tuple(words))
