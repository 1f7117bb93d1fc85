"""Keep keys and tokens out of everything that is printed or stored."""

import os
import re
from collections.abc import Callable

from vllm_preflight.launch.argv import Item, is_flag
from vllm_preflight.launch.launch import Request

SECRET_NAME = (
    r"(?:(?:api|access|secret)[-_]?keys?|(?:hf|hub|auth|access)[-_]?token|password|secret)"
)
SECRET_SHAPES = rf"""(?ix) \bhf_[a-z0-9]{{20,}} | \bsk-[\w-]{{8,}} | (?<=://)[^/@\s]+(?=@)
    | (?P<label>{SECRET_NAME}["']?[:=]\s*["']?) [^\s"',}}]+"""
SECRET_FLAGS = ("--api-key", "--hf-token")
SHORTEST = 4
Mask = Callable[[str], str]


def masker(request: Request) -> Mask:
    """A function that masks this launch's secrets, and anything shaped like one."""
    secret_name = re.compile(SECRET_NAME + "$", re.IGNORECASE)
    named = [*os.environ.items(), *request.keywords.items()]
    flag = ""
    for word in request.argv:
        flag, _, value = word.partition("=") if is_flag(word) else (flag, "", word)
        # vLLM also takes a unique prefix, such as --api-k.
        named.append(
            (next((f for f in SECRET_FLAGS if len(flag) > 5 and f.startswith(flag)), flag), value)
        )
    secrets = {v for name, v in named if isinstance(v, str) and secret_name.search(name)}

    def mask(text: str) -> str:
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) >= SHORTEST else text
        return re.sub(SECRET_SHAPES, lambda match: (match["label"] or "") + "***", text)

    return mask


def without_secret(item: Item) -> tuple[str, ...]:
    """A flag's words with a secret value hidden, however short it is or the flag was spelled."""
    if not re.search(SECRET_NAME + "$", item.key) and not re.search(SECRET_NAME + "$", item.flag):
        return item.words
    return (item.flag, *["***"] * (len(item.words) - 1 or "=" in item.words[0]))
