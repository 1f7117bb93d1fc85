"""The tensors of a checkpoint, and the regular structure in their names."""

import re
from bisect import bisect_left
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from vllm_preflight.model.headers import Header, Tensor

UNSEEN = Tensor("", (), 0)
"""A tensor that is absent, or known only from the index."""
IN_STACK = re.compile(r"(.*?)\.(0|[1-9][0-9]{0,5})\.(.+)")
LAYER_LISTS = ("layers", "layer", "h", "blocks")
NOT_THE_DECODER = re.compile(
    r"vis(ion|ual)|audio|speech|image|\bvpm\b|\bapm\b|\bvit\b|\btts\b|talker|token2wav|code2wav"
    r"|mtp|nextn|resampler|project|adapter|merger|qformer|\bsam_|vq|codec"
)


class Stack(NamedTuple):
    """A list of layers, such as `model.layers`."""

    prefix: str
    layers: dict[int, frozenset[str]]
    """Each layer's tensors, named from within it: `mlp.down_proj.weight`."""


class Weights:
    def __init__(self, tensors: Header) -> None:
        self._tensors = tensors
        self.names = tensors.keys()

    def tensor(self, name: str) -> Tensor:
        return self._tensors.get(name, UNSEEN)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.tensor(name).shape

    def size(self, name: str) -> int:
        """In bytes, as stored."""
        return self.tensor(name).size

    def dtype(self, name: str) -> str:
        return self.tensor(name).dtype

    @property
    def sized(self) -> bool:
        """False where only the names are known, from the index."""
        return next(iter(self._tensors.values()), None) is not UNSEEN

    @cached_property
    def _sorted(self) -> tuple[list[Stack], list[str]]:
        """A layer's names are neighbours once sorted, so only its first is taken apart."""
        names, at = sorted(self.names), 0
        stacks: dict[str, dict[int, frozenset[str]]] = {}
        forms: dict[tuple[str, ...], frozenset[str]] = {}
        loose = []
        while at < len(names):
            if not (match := IN_STACK.fullmatch(names[at])):
                loose.append(names[at])
                at += 1
                continue
            end = bisect_left(names, f"{match[1]}.{match[2]}/", at)  # "/" follows "."
            inner = tuple(map(itemgetter(slice(match.start(3), None)), names[at:end]))
            if (form := forms.get(inner)) is None:
                form = forms[inner] = frozenset(inner)
            stacks.setdefault(match[1], {})[int(match[2])] = form
            at = end
        return [Stack(name, dict(sorted(layers.items()))) for name, layers in stacks.items()], loose

    @property
    def stacks(self) -> list[Stack]:
        return self._sorted[0]

    @property
    def loose(self) -> list[str]:
        """The tensors outside every list of layers: embeddings, final norms and heads."""
        return self._sorted[1]

    @cached_property
    def kinds(self) -> list[str]:
        """One name for each kind of tensor: the first layer that has it stands for the rest."""
        found = list(self.loose)
        for prefix, layers in self.stacks:
            seen: set[str] = set()
            first_of_form = {form: number for number, form in reversed(layers.items())}
            for names, number in sorted(first_of_form.items(), key=itemgetter(1)):
                found += (f"{prefix}.{number}.{name}" for name in sorted(names - seen))
                seen |= names
        return found

    @cached_property
    def decoder(self) -> Stack | None:
        """The language model's layers, where the names leave no doubt which those are."""
        candidates = [
            stack
            for stack in self.stacks
            if stack.prefix.rpartition(".")[2] in LAYER_LISTS
            and not NOT_THE_DECODER.search(stack.prefix)
        ]
        return candidates[0] if len(candidates) == 1 else None

    @cached_property
    def outside_decoder(self) -> list[str]:
        others = (stack for stack in self.stacks if stack is not self.decoder)
        stacked = (
            f"{prefix}.{n}.{name}"
            for prefix, layers in others
            for n in layers
            for name in layers[n]
        )
        return [*self.loose, *filter(self.names.__contains__, stacked)]

    @cached_property
    def kinds_outside_decoder(self) -> list[str]:
        inside = f"{self.decoder.prefix}." if self.decoder else None
        return [name for name in self.kinds if not (inside and name.startswith(inside))]

    @cached_property
    def text_kinds_outside_decoder(self) -> list[str]:
        return [name for name in self.kinds_outside_decoder if not NOT_THE_DECODER.search(name)]

    @cached_property
    def text_loose(self) -> list[str]:
        """The loose tensors that belong to no vision or audio part."""
        return [name for name in self.loose if not NOT_THE_DECODER.search(name)]
