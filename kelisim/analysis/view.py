"""A training step as tracks: for each stage its compute, its traffic, its gaps and its counters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np

from kelisim.analysis.breakdown import Breakdown, DeviceTime
from kelisim.analysis.causes import critical_path, gaps_on
from kelisim.analysis.compute_track import Unroller, add_passes, slice_counts
from kelisim.analysis.labels import gap_label, transfer_label
from kelisim.analysis.memory import MemoryCurve
from kelisim.analysis.slices import Slices, lanes
from kelisim.analysis.tracks import Arrow, Counter, Detail, Group, Label, TraceView, Track
from kelisim.engine.pace import Times
from kelisim.engine.spans import Span, Stall, Transfer
from kelisim.units import format_time
from kelisim.workloads.timeline import Wire

# Perfetto's UI opens the first in a few seconds, and takes most of a minute for the second.
_DEFAULT_SLICES = 200_000
_MOST_SLICES = 2_000_000
_CHANNEL_ORDER = ("tp", "cp", "ep", "pp", "dp", "offload")

_Position = tuple[Track, int]


def training_view(
    title: str,
    breakdown: Breakdown,
    curves: Sequence[MemoryCurve],
    detail: Detail | None,
    window: tuple[float, float] | None,
) -> TraceView:
    """Without a `detail`, the finest that opens at once."""
    total_s = breakdown.timeline.total_s
    from_s, until_s = window or (0.0, total_s)
    share = (min(until_s, total_s) - from_s) / total_s
    sizes = {each: share * _slices(breakdown, each) for each in get_args(Detail)}
    detail = detail or max(sizes, key=lambda d: sizes[d] * (sizes[d] <= _DEFAULT_SLICES))
    warnings = []
    if sizes[detail] > _MOST_SLICES:
        until_s = from_s + share * total_s * _MOST_SLICES / sizes[detail]
        warnings.append(
            f"the trace is cut short at {format_time(until_s)}, to a size that Perfetto opens. "
            "Choose less detail, or another stretch with --window."
        )
    painter = _Painter(breakdown, detail, from_s, until_s)
    groups = [painter.group(*pair) for pair in zip(breakdown.devices, curves, strict=True)]
    return TraceView(title, [*groups, painter.critical_path()], painter.arrows(), warnings)


def _slices(breakdown: Breakdown, detail: Detail) -> int:
    added = {label: slice_counts(inside)[detail] for label, inside in breakdown.insides.items()}
    total = 0
    for device in breakdown.devices:
        between = sum(1 for span in device.line.spans if isinstance(span, Stall) and not span.place)
        total += 4 * between + (2 * len(device.transfers) if detail != "stage" else 1)
        total += sum(count * added[label] for label, count in device.label_counts.items())
    return total


class _Painter:
    def __init__(self, breakdown: Breakdown, detail: Detail, from_s: float, until_s: float) -> None:
        self._breakdown = breakdown
        self._detail = detail
        self._from_s, self._until_s = from_s, until_s
        self._sent: dict[Transfer, _Position] = {}
        self._arrived: dict[Transfer, _Position] = {}

    def arrows(self) -> list[Arrow]:
        both = (transfer for transfer in self._sent if transfer in self._arrived)
        return [Arrow(*self._sent[transfer], *self._arrived[transfer]) for transfer in both]

    def critical_path(self) -> Group:
        path = Slices()
        for step in critical_path(self._breakdown.timeline):
            if self._shows(step.start_s, step.end_s):
                label = Label(f"rank {step.rank}: {step.name}", "critical path")
                path.add(label, step.start_s, step.end_s)
        return Group("whole step", [path.track("critical path")])

    def group(self, device: DeviceTime, curve: MemoryCurve) -> Group:
        spans = [span for span in device.line.spans if self._shows(span.start_s, span.end_s)]
        work = [span for span in device.work if self._shows(span.start_s, span.end_s)]
        unroller = Unroller(self._breakdown, work)
        compute, gaps = Slices(), self._gaps(device)
        channels: dict[str, Slices] = defaultdict(Slices)
        moving: dict[Wire, list[Times]] = defaultdict(list)
        add_passes(compute, spans, self._detail, self._busy_s)
        if self._detail != "stage":
            unroller.add_layers(compute)
            unroller.add_gaps(gaps)
            for traffic, label, edges_s in unroller.transfers():
                channels[traffic.kind].add_copies([label], edges_s)
                moving[device.line.wires[traffic.collective]].append(edges_s.reshape(-1, 2))
        if self._detail == "kernel":
            unroller.add_kernels(compute)
        traffic_tracks = self._traffic(device, channels, moving)
        traffic_tracks.sort(key=lambda track: _CHANNEL_ORDER.index(track.name.split()[0]))
        tracks = [compute.track("compute"), *traffic_tracks, gaps.track("gaps")]
        counters = [*self._memory(curve), *self._link_use(moving)]
        return Group(device.line.ranks.name, [t for t in tracks if len(t.start_s)], counters)

    def _shows(self, start_s: float, end_s: float) -> bool:
        return end_s >= self._from_s and start_s <= self._until_s

    def _busy_s(self, span: Span) -> float:
        inside = self._breakdown.insides[span.label]
        return span.end_s - span.start_s - inside.idle_s

    def _gaps(self, device: DeviceTime) -> Slices:
        gaps = Slices()
        for start_s, end_s, cause, transfer in gaps_on(device, self._breakdown.timeline.total_s):
            within_a_pass = transfer and transfer.seats[0].place
            if self._shows(start_s, end_s) and not (within_a_pass and self._detail == "stage"):
                gaps.add(gap_label(cause, transfer.label if transfer else None), start_s, end_s)
        return gaps

    def _traffic(
        self, device: DeviceTime, channels: dict[str, Slices], moving: dict[Wire, list[Times]]
    ) -> list[Track]:
        """A track for each channel; but the pipeline's go by direction, out and in."""
        line = device.line
        out: dict[Transfer, tuple[Label, float, float]] = {}
        received: list[tuple[Label, float, float]] = []
        edges_s: dict[Wire, list[tuple[float, float]]] = defaultdict(list)
        for name, seat in ((name, seat) for name, seats in line.seats.items() for seat in seats):
            transfer, traffic = seat.transfer, seat.transfer.label
            start_s, end_s = transfer.start_s, transfer.end_s
            if not self._shows(start_s, end_s) or (seat.place and self._detail == "stage"):
                continue
            edges_s[line.wires[traffic.collective]].append((start_s, end_s))
            verb = ""
            if traffic.collective.op == "send_recv":
                verb = (
                    "send" if traffic.collective.party[0] == line.ranks.pipeline_rank else "receive"
                )
            label = transfer_label(traffic, end_s - start_s, start_s - seat.ready_s, verb)
            if verb == "receive":
                received.append((label, start_s, end_s))
            elif traffic.kind == "pp":
                out[transfer] = (label, start_s, end_s)
            else:
                channels[name].add(label, start_s, end_s)
        for wire, pairs in edges_s.items():
            moving[wire].append(np.array(pairs))
        arrivals = [each for each in line.arrivals if self._shows(each.start_s, each.end_s)]
        marks = [(Label("arrival", "pp"), each.end_s, each.end_s) for each in arrivals]
        out_tracks, sent_at = lanes("pp out", list(out.values()))
        in_tracks, arrived_at = lanes("pp in", marks + received)
        self._sent.update(zip(out, sent_at, strict=True))
        self._arrived.update(zip(arrivals, arrived_at, strict=False))
        return [*(slices.track(name) for name, slices in channels.items()), *out_tracks, *in_tracks]

    def _memory(self, curve: MemoryCurve) -> Iterator[Counter]:
        first = max(0, int(curve.time_s.searchsorted(self._from_s, "right")) - 1)
        shown = slice(first, int(curve.time_s.searchsorted(self._until_s, "right")))
        yield Counter("memory", "bytes", curve.time_s[shown], curve.device_bytes[shown])
        if curve.slow_bytes.any():
            yield Counter("slow memory", "bytes", curve.time_s[shown], curve.slow_bytes[shown])

    def _link_use(self, moving: dict[Wire, list[Times]]) -> Iterator[Counter]:
        """What the device's own transfers take of the busiest link of each class that can fill."""
        links = self._breakdown.timeline.links
        flows: dict[int, list[tuple[Times, float]]] = defaultdict(list)
        for wire, parts in moving.items():
            for leg in wire.legs:
                for link, weight in leg.route.links:
                    flows[link] += [(edges_s, leg.size_bytes * weight) for edges_s in parts]
        busiest: dict[str, int] = {}
        for link in sorted(flows, key=lambda at: sum(len(e) * size for e, size in flows[at])):
            busiest[links.link_class[link]] = link
        for link_class, link in sorted(busiest.items()):
            edges_s = np.concatenate([edges_s for edges_s, _ in flows[link]])
            sizes = np.concatenate([np.full(len(edges_s), size) for edges_s, size in flows[link]])
            use = (
                100 * sizes / np.maximum(edges_s[:, 1] - edges_s[:, 0], 1e-12) / links.nominal[link]
            )
            time_s, at = np.unique(edges_s.T.ravel(), return_inverse=True)
            level = np.bincount(at, np.append(use, -use)).cumsum().round(2).clip(0, 100)
            yield Counter(f"{link_class} use", "percent", time_s, level + 0.0)
