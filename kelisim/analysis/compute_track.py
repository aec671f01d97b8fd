"""The nested slices of one device's compute stream, and what runs inside its reused passes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from kelisim.analysis.breakdown import Breakdown
from kelisim.analysis.causes import turn_name
from kelisim.analysis.figures import exposed_key
from kelisim.analysis.inside import Inside, block_starts_s
from kelisim.analysis.labels import gap_label, kernel_label, microseconds, transfer_label
from kelisim.analysis.slices import Slices
from kelisim.analysis.tracks import Detail, Label
from kelisim.engine.pace import Times
from kelisim.engine.spans import Span, Stall
from kelisim.workloads.timeline import Kernels, Pause, Replay, Traffic

_PASS, _LAYER, _KERNEL = range(3)


def add_passes(
    compute: Slices, spans: Sequence[Span | Stall], detail: Detail, busy_s: Callable[[Span], float]
) -> None:
    """Passes, and the layers of those that were played kernel by kernel."""
    for _, grouped in groupby((s for s in spans if s.place), key=lambda span: span.place.index):
        own = list(grouped)
        start_s, end_s, turn = own[0].start_s, own[-1].end_s, own[0].place.turn
        working = (s for s in own if isinstance(s, Span) and not isinstance(s.label, Pause))
        kernels_s = sum(map(busy_s, working))
        arguments = (
            *((("stage", turn[0].stage),) if len(turn) == 1 else ()),
            ("kernels_us", microseconds(kernels_s)),
            ("waiting_us", microseconds(max(0.0, end_s - start_s - kernels_s))),
        )
        compute.add(Label(turn_name(turn), "pass", arguments), start_s, end_s, _PASS)
        for name, part in groupby(own if detail != "stage" else (), lambda span: span.place.part):
            if name:
                inner = list(part)
                compute.add(Label(name, "layer"), inner[0].start_s, inner[-1].end_s, _LAYER)


class Unroller:
    """Lays the inside of each label over all the spans that have it."""

    def __init__(self, breakdown: Breakdown, work: Sequence[Span]) -> None:
        self._breakdown = breakdown
        self._spans: dict[Kernels | Replay, list[Span]] = defaultdict(list)
        for span in work:
            self._spans[span.label].append(span)

    def add_layers(self, compute: Slices) -> None:
        for label in self._spans:
            if isinstance(label, Replay):
                edges_s = _pairs(np.array([*block_starts_s(label), label.seconds]))
                names = [Label(name, "layer") for name in label.names]
                compute.add_copies(names, self._copies(label, edges_s), _LAYER)

    def add_kernels(self, compute: Slices) -> None:
        for label in self._spans:
            labels, edges_s = [], []
            for kernel, start_s, end_s in _kernels(self._breakdown.insides[label]):
                labels.append(kernel)
                edges_s.append((start_s, end_s))
            if labels:
                compute.add_copies(labels, self._copies(label, np.array(edges_s)), _KERNEL)

    def add_gaps(self, gaps: Slices) -> None:
        for label in self._spans:
            inside = self._breakdown.insides[label]
            idle = [
                (i, each) for i, each in enumerate(inside.labels) if not isinstance(each, Kernels)
            ]
            labels = [
                gap_label(exposed_key(each.kind), each)
                if isinstance(each, Traffic)
                else gap_label(each.cause)
                for _, each in idle
            ]
            edges_s = _pairs(inside.edges_s)[[i for i, _ in idle]]
            gaps.add_copies(labels, self._copies(label, edges_s))

    def transfers(self) -> Iterator[tuple[Traffic, Label, Times]]:
        """Each collective inside a reused pass, with the start and end of all its copies."""
        for label in self._spans:
            inside = self._breakdown.insides[label]
            copies = self._copies(label, inside.transfer_edges_s)
            for traffic in inside.transfer_counts:
                columns = [i for i, each in enumerate(inside.transfers) if each == traffic]
                edges_s = copies[:, columns].reshape(-1, 1, 2)
                yield traffic, transfer_label(traffic, traffic.alone_s), edges_s

    def _copies(self, label: Kernels | Replay, edges_s: Times) -> Times:
        spans = self._spans[label]
        copies: Times = np.array([span.start_s for span in spans])[:, None, None] + edges_s
        for row, span in enumerate(spans):
            if span.slowed:
                copies[row] = self._breakdown.clock(edges_s, span)
        return copies


def _pairs(edges_s: Times) -> Times:
    return np.stack([edges_s[:-1], edges_s[1:]], axis=1)


def _kernels(inside: Inside) -> Iterator[tuple[Label, float, float]]:
    for label, (start_s, end_s) in zip(inside.labels, _pairs(inside.edges_s).tolist(), strict=True):
        if isinstance(label, Kernels):
            # Beside a collective a run of kernels is slowed; each takes its part of that.
            done = np.cumsum([0] + [call.share * cost.time_s for call, cost in label.calls])
            edges_s = _pairs(start_s + (end_s - start_s) * done / done[-1]).tolist()
            for (call, cost), (from_s, to_s) in zip(label.calls, edges_s, strict=True):
                yield kernel_label(call, cost, label.activity), from_s, to_s


def slice_counts(inside: Inside) -> dict[Detail, int]:
    """About how many slices one span adds at each detail."""
    kernels = sum(len(label.calls) for label in inside.labels if isinstance(label, Kernels))
    layer = 2 * len(inside.transfers) + 1
    return {"stage": 0, "layer": layer, "kernel": layer + kernels}
