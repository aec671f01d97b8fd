"""The gaps of a result that is already there, at a cost that suits a report."""

from kelisim.analysis.breakdown import Breakdown
from kelisim.mapping.layout import Layout
from kelisim.mapping.machine import Machine
from kelisim.run import job, training_gaps
from kelisim.run.outcome import Gaps, Options, Outcome, Progress
from kelisim.workloads.training import TrainingStep

MOST_EVENTS_WITH_SUGGESTIONS = 100_000


def gaps_of(result: Outcome, progress: Progress | None = None) -> Gaps:
    """Trying other settings takes twice as long as the causes, so a large step goes without."""
    options = Options(progress=progress)
    if not result.scenario.training or result.events <= MOST_EVENTS_WITH_SUGGESTIONS:
        return job.gaps(result.scenario, options)
    layout = Layout(Machine(result.scenario))
    step = TrainingStep(layout, fold=options.fold)
    breakdown = Breakdown(step.play())
    causes = training_gaps.causes(layout, step, breakdown, options)
    if progress:
        progress(1, 1)
    return Gaps(
        total_s=breakdown.timeline.total_s,
        causes=causes,
        critical_path=[],
        traffic=result.traffic,
        suggestions=[],
        warnings=["Other settings are not tried for so large a step; kelisim gaps tries them."],
    )
