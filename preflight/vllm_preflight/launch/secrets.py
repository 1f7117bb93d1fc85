"""Keep keys and tokens out of everything that is printed or stored."""

import os
import re
from collections.abc import Callable, Iterator, Mapping

from vllm_preflight.launch.argv import Item, is_flag
from vllm_preflight.launch.launch import Request

SECRET_NAME = (
    r"(?:(?:api|access|secret|private)[-_]?keys?|(?:hf|hub|api|auth|access|session)[-_]?token"
    r"|password|secret)"
)
SHAPES = rf"""(?x) \bhf_[A-Za-z0-9]{{20,}} | \bsk-(?:\w{{1,8}}-){{0,2}}[A-Za-z0-9]{{16}}[\w-]*
    | (?<=://)[^/\s]+(?=@)
    | (?i: (?P<label>(?:{SECRET_NAME}|(?<=["'?&])(?:token|sig)|signature)["']?\ ?[:=]\s*)
        (?P<value> "(?:[^"\\]|\\.)+" | '[^']+' | \[[^\]]*\] | ["']?[^\s"',}}&]+ ) )"""
# Text with none of these has no such shape, and spares the run the compiling of them.
HINTS = ("hf_", "sk-", "@", "key", "token", "password", "secret", "sig")
SECRET_FLAGS = ("--api-key", "--hf-token")
SHORTEST = 4
Mask = Callable[[str], str]


def masker(request: Request) -> Mask:
    """A function that masks this launch's secrets, and anything shaped like one."""
    named = [*os.environ.items(), *named_values(request.keywords), *flag_values(request.argv)]
    secrets = {value for name, value in named if len(value) >= SHORTEST and is_secret(name)}
    quoted = {repr(secret)[1:-1] for secret in secrets}
    longest_first = sorted(secrets | quoted, key=len, reverse=True)

    def mask(text: str) -> str:
        for secret in longest_first:
            text = text.replace(secret, "***")
        return re.sub(SHAPES, starred, text) if has_hint(text) else text

    return mask


def has_hint(text: str) -> bool:
    return any(map(text.lower().__contains__, HINTS))


def is_secret(name: str) -> bool:
    return has_hint(name) and bool(re.search(SECRET_NAME + "$", name.lower()))


def starred(match: re.Match[str]) -> str:
    """JSON stays JSON, so that a masked flag can still be pasted."""
    value = match["value"] or ""
    if value.startswith("["):
        return f'{match["label"]}["***"]'
    quote = value[0] if value.startswith(("'", '"')) else ""
    return f"{match['label'] or ''}{quote}***{quote if value.endswith(quote) else ''}"


def named_values(keywords: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for name, value in keywords.items():
        items = value if isinstance(value, (list, tuple)) else [value]
        yield from ((name, item) for item in items if isinstance(item, str))


def flag_values(words: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    flag = ""
    for word in words:
        flag, _, value = word.partition("=") if is_flag(word) else (flag, "", word)
        # vLLM also takes a unique prefix, such as --api-k.
        meant = [f for f in SECRET_FLAGS if len(flag) > 5 and f.startswith(flag.replace("_", "-"))]
        yield meant[0] if meant else flag, value


def without_secret(item: Item) -> tuple[str, ...]:
    """A flag's words with a secret value hidden, however short it is or the flag was spelled."""
    if not is_secret(item.key) and not is_secret(item.flag):
        return item.words
    return (item.flag, *["***"] * (len(item.words) - 1 or "=" in item.words[0]))
