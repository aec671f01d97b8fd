"""The traces in `traces/` are what their scenarios give. If not, run `make traces`."""

import gzip
from collections import defaultdict

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

import kelisim
from tests.support.perfetto_sql import needs_node, open_trace
from tests.support.shared import ROOT

SCENARIOS = sorted((ROOT / "traces").glob("*.yaml"))


def summary(trace_bytes):
    """Sums that another machine's rounding, which may move any time by a nanosecond, leaves alone.

    For each track and name: how long its slices last, and how late they lie. For each counter:
    the area below it.
    """
    tracks, names, last = {}, {}, {}
    stacks, sums = defaultdict(list), defaultdict(float)
    for packet in Trace.FromString(trace_bytes).packet:
        event, time_s = packet.track_event, packet.timestamp / 1e9
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            tracks[track.uuid] = f"{tracks.get(track.parent_uuid, '')}/{track.name}"
        names.update((entry.iid, entry.name) for entry in packet.interned_data.event_names)
        where = tracks.get(event.track_uuid)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stacks[where].append((names[event.name_iid], time_s))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            name, start_s = stacks[where].pop()
            sums[where, name, "length"] += time_s - start_s
            sums[where, name, "lateness"] += time_s**2 - start_s**2
        elif event.type == TrackEvent.TYPE_COUNTER:
            since_s, value = last.get(where, (0, 0))
            sums[where, "area"] += (time_s - since_s) * value
            last[where] = time_s, event.double_counter_value
        sums["arrows"] += len(event.flow_ids)
    return sums


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda path: path.stem)
def test_the_trace_is_current(scenario, tmp_path):
    kelisim.simulate(scenario).write_trace(tmp_path / "fresh.pftrace", detail="kernel")
    fresh = summary((tmp_path / "fresh.pftrace").read_bytes())
    kept = summary(gzip.decompress(scenario.with_suffix(".pftrace.gz").read_bytes()))
    for key in {*kept, *fresh}:
        assert kept[key] == pytest.approx(fresh[key], rel=1e-4, abs=1e-7), f"{key}: `make traces`"


def test_they_are_small():
    traces = list((ROOT / "traces").glob("*.gz"))
    assert len(traces) == len(SCENARIOS)
    assert sum(path.stat().st_size for path in traces) < 2e6
    assert (ROOT / "docs/images/1f1b.png").stat().st_size < 200e3


@needs_node
def test_the_documented_queries_find_something():
    queries = (ROOT / "docs/traces.md").read_text().split("```sql")[1].split("```")[0]
    with open_trace(ROOT / "traces/contended.pftrace.gz") as trace:
        answers = [trace.query(query) for query in queries.split(";")[:-1]]
    assert all(answers)
    assert answers[-1][0]["lost_us"] > 100
