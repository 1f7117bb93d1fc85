"""Find the target in the text of a target file."""

import json
import re
from typing import Any

from vllm_preflight.errors import InputError

MOST_VALUES = 200_000


def is_collect_env(text: str) -> bool:
    return bool(re.search(r"PyTorch version\s*:", text)) and not text.lstrip().startswith("{")


def parse(text: str) -> Any:
    """The JSON, without the container's banner, Markdown fence or note that was saved around it."""
    if not text.strip():
        raise InputError("the target file is empty; `vllm-preflight describe` prints one")
    if text.count(",") > MOST_VALUES:
        raise InputError(f"the target file holds more than {MOST_VALUES:,} values")
    opening = re.search(r"(?m)^[ \t]*\{", text)
    start = opening.end() - 1 if opening else 0
    if opening is None or text[:start].rstrip().endswith("["):
        start = len(text) - len(text.lstrip())
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
        if re.search(r'[{}"]', text[end:]):
            raise json.JSONDecodeError("Extra data", text, end)
    except RecursionError:
        raise InputError("the target file is nested too deeply to be parsed") from None
    except ValueError as error:
        raise InputError(
            f"the target file is neither JSON ({error}) nor the output of `vllm collect-env`"
        ) from None
    return value
