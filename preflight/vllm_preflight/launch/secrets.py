"""Keep keys and tokens out of everything that is printed or stored."""

import os
import re
from collections.abc import Callable

from vllm_preflight.launch.argv import is_flag
from vllm_preflight.launch.launch import Request

SECRET_NAME = (
    r"(?:(?:api|access|secret)[-_]?keys?|(?:hf|hub|auth|access)[-_]?token|password|secret)"
)
SECRET_SHAPES = rf"""(?ix) \bhf_[a-z0-9]{{20,}} | \bsk-[\w-]{{8,}} | (?<=://)[^/@\s]+(?=@)
    | (?P<label>{SECRET_NAME}["']?[:=]\s*["']?) [^\s"',}}]+"""
SHORTEST = 4


def masker(request: Request) -> Callable[[str], str]:
    """A function that masks this launch's secrets, and anything shaped like one."""
    secret_name = re.compile(SECRET_NAME + "$", re.IGNORECASE)
    named = [*os.environ.items(), *request.keywords.items()]
    flag = ""
    for word in request.argv:
        flag, _, value = word.partition("=") if is_flag(word) else (flag, "", word)
        named.append((flag, value))
    secrets = {v for name, v in named if isinstance(v, str) and secret_name.search(name)}

    def mask(text: str) -> str:
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) >= SHORTEST else text
        return re.sub(SECRET_SHAPES, lambda match: (match["label"] or "") + "***", text)

    return mask
