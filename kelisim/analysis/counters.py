"""The counters of a training trace: memory, and the use of links."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from kelisim.analysis.compute_track import Unroller
from kelisim.analysis.memory import MemoryCurve
from kelisim.analysis.tracks import Counter
from kelisim.engine.pace import Times
from kelisim.mapping.work import Collective
from kelisim.workloads.timeline import DeviceLine, Timeline, Wire

Window = tuple[float, float]

_SHORTEST_S = 1e-9


def memory_counters(curve: MemoryCurve, window: Window) -> Iterator[Counter]:
    # Steps repeat, so before its first change a device holds what it ends the step with.
    time_s = np.append(-np.inf, curve.time_s)
    for name, values in (("memory", curve.device_bytes), ("slow memory", curve.slow_bytes)):
        if values.any():
            yield Counter(name, "bytes", *_within(time_s, np.append(values[-1], values), window))


class LinkRates:
    """The rate on each folded link over time, from every flow that crosses it."""

    def __init__(self, timeline: Timeline) -> None:
        self._links = timeline.links
        self._flows: dict[int, list[Times]] = defaultdict(list)
        """Rows of start, end and bytes a second."""
        for route in timeline.all_links_of:
            history = np.array(route.history).reshape(-1, 3)
            for link, weight in route.links if len(history) else ():
                self._flows[link].append(history * (1, 1, weight))

    def add_reused(self, unroller: Unroller, wires: Mapping[Collective, Wire]) -> None:
        """The collectives inside reused passes, each leg at its own time."""
        for traffic, edges_s in unroller.transfers():
            at_s = edges_s[:, 0]
            for leg in wires[traffic.collective].legs:
                start_s, at_s = at_s + leg.latency_s, at_s + leg.seconds_alone
                for link, weight in leg.route.links:
                    rate = np.full(len(at_s), leg.rate_alone * weight)
                    self._flows[link].append(np.column_stack([start_s, at_s, rate]))

    def add_reused_evenly(self, unroller: Unroller, wires: Mapping[Collective, Wire]) -> None:
        """The same bytes, spread over the passes that send them."""
        for edges_s, counts in unroller.passes():
            sent: dict[int, float] = defaultdict(float)
            for traffic, count in counts.items():
                for leg in wires[traffic.collective].legs:
                    for link, weight in leg.route.links:
                        sent[link] += count * leg.size_bytes * weight
            for link, size_bytes in sent.items():
                self._flows[link].append(np.column_stack([edges_s, size_bytes / np.diff(edges_s)]))

    def counters(self, line: DeviceLine, window: Window, steps_s: Times | None) -> list[Counter]:
        """Of each class, the busiest link that a device's traffic can fill.

        With `steps_s`, each value is the mean from one of those times to the next.
        """
        own = {link for wire in line.wires.values() for link in wire.links} & self._flows.keys()
        flows = {link: np.concatenate(self._flows[link]) for link in sorted(own)}
        load = {link: (rows[:, 1] - rows[:, 0]) @ rows[:, 2] for link, rows in flows.items()}
        by_use = sorted(flows, key=lambda link: load[link] / self._links.nominal[link])
        counters = []
        for name, link in sorted({self._links.link_class[link]: link for link in by_use}.items()):
            time_s, rate = _rates(flows[link])
            if steps_s is not None:
                time_s, rate = _means(time_s, rate, np.append(steps_s, window))
            use = (100 * rate / self._links.nominal[link]).round(2) + 0.0
            counters.append(Counter(f"{name} use", "percent", *_within(time_s, use, window)))
        return counters


def _rates(flows: Times) -> tuple[Times, Times]:
    """The total rate from each time on. Changes within a nanosecond are one."""
    time_s = np.concatenate([[0.0], flows[:, 0], flows[:, 1]])
    order = time_s.argsort(kind="stable")
    rate = np.concatenate([[0.0], flows[:, 2], -flows[:, 2]])[order].cumsum()
    lasts = np.diff(time_s[order], append=np.inf) > _SHORTEST_S
    return time_s[order][lasts], np.maximum(rate[lasts], 0)


def _means(time_s: Times, rate: Times, steps_s: Times) -> tuple[Times, Times]:
    steps_s = np.sort(steps_s)
    steps_s = steps_s[np.diff(steps_s, append=np.inf) > _SHORTEST_S]
    sent = np.interp(steps_s, time_s, np.append(0, (np.diff(time_s) * rate[:-1]).cumsum()))
    return steps_s, np.append(np.diff(sent) / np.diff(steps_s), 0)


def _within(time_s: Times, values: Times, window: Window) -> tuple[Times, Times]:
    """A sample at each end of the window, and one at each change between them."""
    first = max(0, int(time_s.searchsorted(window[0], "right")) - 1)
    shown = slice(first, max(first + 1, int(time_s.searchsorted(window[1]))))
    time_s, values = np.append(window[0], time_s[shown][1:]), values[shown]
    changes = np.append(True, values[1:] != values[:-1])
    return np.append(time_s[changes], window[1]), np.append(values[changes], values[-1])
