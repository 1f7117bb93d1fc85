"""A launch's tensor parallel size against its splits, and the sizes that pass them all."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from vllm_preflight.plugin import (
    Config,
    Launch,
    Mend,
    Precision,
    Problem,
    Release,
    Serving,
    Target,
    error,
    warning,
)
from vllm_preflight_checks.splits import Split, all_splits
from vllm_preflight_checks.words import either

LARGEST = 64
USUAL_NODE = 8


class Plan(NamedTuple):
    splits: list[Split]
    launch: Launch
    target: Target
    can_pipeline: bool

    def problems(self, check: str) -> Iterator[Problem]:
        tp = self.launch.tensor_parallel
        failed = [split for split in self.splits if split.check == check and not split.passes(tp)]
        for split in failed[:1]:
            fix, mends = self.ways_out(split)
            report = error if split.certain else warning
            yield report(
                split.message(tp), fix, predicts=split.predicts(tp), where=split.where, mends=mends
            )

    def sizes(self, most: int) -> list[int]:
        candidates = range(1, min(most, LARGEST) + 1)
        return [size for size in candidates if all(split.passes(size) for split in self.splits)]

    def ways_out(self, failed: Split) -> tuple[str, list[Mend]]:
        tp, devices = self.launch.tensor_parallel, self.target.devices
        others = self.launch.pipeline_parallel * self.launch.data_parallel
        most = max(len(devices) // others, 1) if devices else max(tp, USUAL_NODE)
        sizes = self.sizes(most) or [1]
        fix, mends = f"Use --tensor-parallel-size {either(sizes)}.", resized(sizes, tp)
        if failed.way_out and all(s.passes(tp) or s.way_out == failed.way_out for s in self.splits):
            return f"{fix} Or keep {tp}, and add {failed.way_out.advice}.", [
                failed.way_out.mend,
                *mends,
            ]
        factor = max(size for size in (1, *sizes) if tp % size == 0)
        if self.can_pipeline and others == 1 and tp <= most:
            fix += f" To use all {tp} devices: -tp {factor} -pp {tp // factor}."
        return fix, mends


def resized(sizes: list[int], tp: int) -> list[Mend]:
    """The nearest smaller size first, then the larger ones, which need more devices."""
    order = [
        *(size for size in reversed(sizes) if size < tp),
        *(size for size in sizes if size > tp),
    ]
    return [
        Mend(
            {"tensor_parallel_size": size}, f"{tp - size} of the {tp} devices" if size < tp else ""
        )
        for size in order
    ]


@lru_cache(maxsize=64)
def plan(
    config: Config,
    launch: Launch,
    serving: Serving | None,
    precision: Precision,
    target: Target,
    vllm: Release,
) -> Plan:
    traits = serving.traits if serving else frozenset()
    return Plan(
        all_splits(config, launch, traits, precision, vllm), launch, target, "pipeline" in traits
    )
