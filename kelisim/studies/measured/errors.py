"""Predictions beside their measurements, and the errors summed up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from kelisim.devices.dtypes import SIZE_BYTES
from kelisim.studies.measured.predictions import Prediction
from kelisim.studies.measured.rows import Row

_MISS = 1.0
"""The error that a value which cannot be predicted counts as."""
GROUPINGS = ("source", "device", "stack")


@dataclass(frozen=True)
class ComparedValue:
    id: str
    metric: str
    measured: float
    predicted: float | None
    error: float | None
    """Predicted over measured, less one."""
    set: str
    """The values that it is summed up with."""
    source: str
    device: str
    stack: str
    reason: str
    """Why it could not be predicted."""


@dataclass(frozen=True)
class Errors:
    """Absolute relative errors, in which a miss counts as 100%."""

    count: int
    misses: int
    median: float
    mean: float
    worst: float
    bias: float
    """The mean signed error of what was predicted; above zero is too slow or too large."""

    @classmethod
    def of(cls, comparisons: Sequence[ComparedValue]) -> "Errors":
        signed = [each.error for each in comparisons if each.error is not None]
        misses = len(comparisons) - len(signed)
        sizes = [*map(abs, signed), *[_MISS] * misses]
        return cls(
            len(sizes), misses, median(sizes), fmean(sizes), max(sizes), fmean(signed or [0])
        )


@dataclass(frozen=True)
class SetErrors:
    all: Errors
    by_source: dict[str, Errors]
    by_device: dict[str, Errors]
    by_stack: dict[str, Errors]


def set_of(row: Row, metric: str) -> str:
    """Values of unlike difficulty are kept apart, so that one kind cannot hide another."""
    form, settings = row.case.form, row.case.settings
    if form == "training":
        return "training step time" if metric == "step_time_s" else "training peak memory"
    if form == "inference":
        if metric == "ttft_s":
            queued = settings.get("mode") == "concurrency" and settings.get("batch", 1) != 1
            return "TTFT with several clients" if queued else "TTFT without a queue"
        return "inference power" if metric == "power_w" else "inference latency and TPOT"
    if form == "gemm":
        bits = (
            f" in {8 * size:g} bits"
            for name, size in SIZE_BYTES.items()
            if name == settings.get("dtype")
        )
        return "GEMM" + next(bits, "")
    if form == "collectives":
        across = float(settings.get("ranks", 0)) > float(settings.get("devices_per_node", 8))
        return "collectives across nodes" if across else "collectives in a node"
    return form


def compared(rows: Iterable[Row], predictions: Iterable[Prediction]) -> Iterator[ComparedValue]:
    for row, (values, reason) in zip(rows, predictions, strict=True):
        for metric, measured in row.measured.items():
            predicted = values.get(metric)
            yield ComparedValue(
                row.id,
                metric,
                measured,
                predicted,
                error=None if predicted is None else predicted / measured - 1,
                set=set_of(row, metric),
                source=row.source,
                device=str(row.case.settings.get("device", "")),
                stack=str(row.case.settings.get("stack", "")),
                reason="" if predicted is not None else reason or f"a run gives no {metric} here.",
            )


def summary(comparisons: Iterable[ComparedValue]) -> dict[str, SetErrors]:
    return {
        name: SetErrors(
            Errors.of(own),
            *(
                {key: Errors.of(group) for key, group in sorted(grouped(own, by).items()) if key}
                for by in GROUPINGS
            ),
        )
        for name, own in grouped(comparisons, "set").items()
    }


def grouped(comparisons: Iterable[ComparedValue], by: str) -> dict[str, list[ComparedValue]]:
    groups = defaultdict(list)
    for each in comparisons:
        groups[getattr(each, by)].append(each)
    return groups
