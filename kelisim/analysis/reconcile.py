"""The closed forms against the timeline, term by term, and why they part."""

from collections.abc import Iterator

from kelisim.analysis.breakdown import Breakdown
from kelisim.analysis.causes import CONTENDED, UNBALANCED, time_by_cause, worst_contention
from kelisim.analysis.figures import BREAKDOWN_KEYS, Term, Totals, exposed_key
from kelisim.scenario.scenario import Scenario
from kelisim.units import format_time

_AGREES = 0.001
"""Of the step."""
_EVEN = 1.02


def terms(scenario: Scenario, analytic: Totals, breakdown: Breakdown) -> list[Term]:
    """They add up to the two totals."""
    evidence = _Evidence(scenario, breakdown)
    found = []
    for key in BREAKDOWN_KEYS:
        analytic_s, timeline_s = analytic.breakdown_s[key], breakdown.seconds[key]
        if analytic_s or timeline_s:
            agree = abs(analytic_s - timeline_s) <= _AGREES * breakdown.timeline.total_s
            reasons = ["they agree"] if agree else list(evidence.why(key, timeline_s > analytic_s))
            found.append(Term(key, analytic_s, timeline_s, "; ".join(reasons)))
    return found


class _Evidence:
    def __init__(self, scenario: Scenario, breakdown: Breakdown) -> None:
        self._job = scenario.training_job()
        self._breakdown = breakdown
        self._by_cause = time_by_cause(breakdown)

    def why(self, key: str, longer: bool) -> Iterator[str]:
        """`longer` is whether the timeline's figure is."""
        crowded_s = self._breakdown.seconds[key] - self._by_cause.get(
            key, self._breakdown.seconds[key]
        )
        crowded = longer and crowded_s > _AGREES * self._breakdown.timeline.total_s
        if crowded:
            kind = next(
                k for k in ("tp", "pp", "dp", "cp", "ep", "offload") if exposed_key(k) == key
            )
            yield (
                f"contention costs {format_time(crowded_s)}, which the closed forms leave out: "
                f"{worst_contention(self._breakdown, kind)}"
            )
        if key == "bubble":
            yield from self._bubble(longer)
        elif not crowded:
            yield self._reason(key, longer)

    def _reason(self, key: str, longer: bool) -> str:
        training = self._job.training
        if key in ("compute", "recompute", "optimizer"):
            return f"kernels run beside collectives, and are slowed, for {_more(longer)} time than estimated"
        if key == "exposed_pp":
            return (
                f"{_more(longer)} messages are waited for than estimated; "
                "the rest count as bubble, or hide behind a pass"
            )
        if key == "exposed_dp" and training.zero_stage >= 2:
            return f"the layers next to each reduction or gather hide {_more(not longer)} of it than estimated"
        if key == "exposed_dp":
            outlasts = "outlasts" if longer else "fits better than estimated in"
            return f"a reduction {outlasts} the backward passes and the drain that hide it"
        if key == "offload":
            return f"fetching ahead, also into the pipeline's waits, hides {_more(not longer)} than estimated"
        if key == "straggler":
            return "the closed forms put all that slow ranks cost here; the timeline shows some as bubble"
        if key == "host":
            return (
                "the closed forms put all that pauses cost here; the timeline shows some as bubble"
            )
        return "the closed forms cost the groups of the first stages; the others cross other links"

    def _bubble(self, longer: bool) -> Iterator[str]:
        devices, total_s = self._breakdown.devices, self._breakdown.timeline.total_s
        busiest = max(devices, key=lambda device: device.computing_s)
        ratio = busiest.computing_s / sum(device.weight * device.computing_s for device in devices)
        if ratio > _EVEN and self._by_cause[UNBALANCED] > _AGREES * total_s:
            yield (
                f"the stages are uneven ({busiest.line.ranks.name} computes {ratio:.2f} times the "
                "mean), and the closed forms follow only a few paths through them"
            )
        if self._by_cause[CONTENDED] > _AGREES * total_s:
            yield "stages wait for those that contention holds up"
        yield f"stages wait {_more(longer)} than estimated for each other's passes and messages"


def _more(more: bool) -> str:
    return "more" if more else "less"
