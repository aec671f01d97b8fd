"""The traces in `traces/` are what their scenarios give. If not, run `make traces`."""

import numpy as np
import pytest

import kelisim
from tests.support.perfetto_sql import needs_node, open_trace, read_trace
from tests.support.shared import ROOT

SCENARIOS = sorted((ROOT / "traces").glob("*.yaml"))
STALE = "out of date: run `make traces`"
# Another machine may round a time the other way, and so make or lose a slice of a nanosecond.
SLACK_NS = 2


@needs_node
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda path: path.stem)
def test_the_trace_is_current(scenario, tmp_path):
    kelisim.simulate(scenario).write_trace(tmp_path / "fresh.pftrace", detail="kernel")
    with open_trace(scenario.with_suffix(".pftrace.gz")) as trace:
        kept = read_trace(trace)
    with open_trace(tmp_path / "fresh.pftrace") as trace:
        fresh = read_trace(trace)
    assert (kept.errors, len(kept.arrows)) == ([], len(fresh.arrows)), STALE
    assert names(kept) == names(fresh), STALE
    for old, new in zip(kept.tracks, fresh.tracks, strict=True):
        (old_words, old_ns), (new_words, new_ns) = lasting(old), lasting(new)
        assert old_words == new_words, STALE
        np.testing.assert_allclose(old_ns, new_ns, rtol=0, atol=SLACK_NS, err_msg=STALE)
    for old, new in zip(kept.counters, fresh.counters, strict=True):
        assert area(old) == pytest.approx(area(new), rel=1e-4), STALE


def names(contents):
    return [(row.group, row.name) for row in (*contents.tracks, *contents.counters)]


def lasting(row):
    slices = [each for each in row.slices if each.end_ns - each.start_ns > 5 * SLACK_NS]
    words = [(each.name, each.category, each.depth, sorted(each.arguments)) for each in slices]
    return words, [(each.start_ns, each.end_ns) for each in slices]


def area(counter):
    time_ns, values = np.array(counter.samples).T
    return np.diff(time_ns) @ values[:-1]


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
