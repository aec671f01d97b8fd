"""The public surface. `kelisim/__init__.py` loads it on first use."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kelisim.analysis.tracks import Detail
from kelisim.collector import collection_paused
from kelisim.errors import ScenarioError, echo, unknown
from kelisim.run import job
from kelisim.run.outcome import Gaps, Options, Outcome, Progress, Reconciliation, Window
from kelisim.scenario.loading import Overrides, Source, as_written, load, read_overrides
from kelisim.scenario.scenario import Scenario

if TYPE_CHECKING:
    from kelisim.studies.capacity import Capacity
    from kelisim.studies.compare import Comparison
    from kelisim.studies.search.answer import Search
    from kelisim.studies.sweep import Sweep
    from kelisim.studies.values import Values

__all__ = [
    "Result",
    "Scenario",
    "ScenarioError",
    "capacity",
    "compare",
    "estimate",
    "gaps",
    "load",
    "reconcile",
    "search",
    "simulate",
    "sweep",
]

_DETAILS = ("stage", "layer", "kernel")


@dataclass(frozen=True, kw_only=True)
class Result(Outcome):
    """The figures of one run or estimate, as attributes; `to_dict` gives the JSON form."""

    def write_trace(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        detail: Detail | None = None,
    ) -> list[str]:
        """Write the timeline for Perfetto, and return any warnings about what it leaves out.

        The format follows the ending, `.pftrace` or `.json`, either with `.gz`. The default
        detail is the finest that opens at once.
        """
        from kelisim.export.traces import trace_format, write_trace

        if self.view is None:
            raise ScenarioError("an estimate has no timeline to write. Use simulate.")
        if detail not in (None, *_DETAILS):
            raise ScenarioError(unknown("detail", detail, _DETAILS))
        chosen = trace_format(path, format)
        with collection_paused():
            view = self.view(detail)
            write_trace(view, path, chosen)
        return list(view.warnings)

    def write_topology_picture(self, path: str | os.PathLike[str]) -> None:
        """Write an HTML picture of the machine, with its links coloured by their use."""
        from kelisim.export.topology_picture import write_topology_picture

        if self.link_map is None:
            raise ScenarioError("only a simulated training step has a picture of its links.")
        write_topology_picture(self.link_map(), path)


def simulate(
    scenario: Source,
    *,
    fold: bool = True,
    window: Window | None = None,
    progress: Progress | None = None,
) -> Result:
    """Play the timeline. `window` is the stretch of it, in seconds, that a trace will show."""
    if window and not 0 <= window[0] < window[1]:
        raise ScenarioError(f"{echo(window)} must be a start and a later end.", "window")
    return Result(**vars(job.simulate(_loaded(scenario), Options(fold, window, progress))))


def estimate(scenario: Source) -> Result:
    """The closed forms alone."""
    return Result(**vars(job.estimate(_loaded(scenario))))


def gaps(scenario: Source, *, fold: bool = True, progress: Progress | None = None) -> Gaps:
    """Where devices wait, why, and what removing each cause would gain."""
    return job.gaps(_loaded(scenario), Options(fold, None, progress))


def reconcile(scenario: Source, *, fold: bool = True) -> Reconciliation:
    """The closed forms against the timeline, term by term."""
    return job.reconcile(_loaded(scenario), Options(fold))


def capacity(scenario: Source, *, seeds: int = 3, progress: Progress | None = None) -> "Capacity":
    """The highest arrival rate that meets the SLO, with its range over seeds."""
    from kelisim.studies.capacity import capacity

    return capacity(_loaded(scenario), seeds, progress)


def search(
    scenario: Source,
    overrides: Overrides = (),
    *,
    devices: int | None = None,
    only: "Values" = (),
    top: int = 5,
    price: float | Mapping[str, float] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> "Search":
    """The best plans that fit; for serving without `devices`, the cheapest that meet the SLO.

    The scenario's own plan counts for nothing, but a key in `overrides` is pinned, and `only`
    limits keys to some values. `price` is for a device-hour, or by the name of each device to try.
    """
    from kelisim.studies.executors import open_executor
    from kelisim.studies.search import brief, study

    changes = read_overrides(overrides)
    asked = brief.read_brief(
        as_written(scenario, changes), brief.stated_keys(changes), devices, only
    )
    with open_executor(jobs, scheduler) as executor:
        return study.search(asked, top, executor, progress, price)


def sweep(
    scenario: Source,
    vary: "Values",
    overrides: Overrides = (),
    *,
    best_plan: bool = False,
    only: "Values" = (),
    output: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> "Sweep":
    """A row for each combination of the values in `vary`; with `best_plan`, each searched anew.

    With `output`, a `.csv` or `.json` file, a sweep that is cut short resumes when called again.
    """
    from kelisim.export.sweep_files import journal_for, write_rows
    from kelisim.studies import sweep as study
    from kelisim.studies.executors import open_executor

    if only and not best_plan:
        raise ScenarioError("this limits the search for a best plan. Ask for one too.", "only")
    grid = study.grid_of(scenario, vary, overrides, only if best_plan else None)
    with open_executor(jobs, scheduler) as executor:
        if output is None:
            return study.sweep(grid, executor, progress)
        with journal_for(output) as journal:
            answer = study.sweep(grid, executor, progress, journal.rows, journal.add)
            write_rows(answer, output)
    return answer


def compare(*sources: Source | Outcome, progress: Progress | None = None) -> "Comparison":
    """Scenarios and results side by side. A result, or a file of one, is not played again."""
    from kelisim.studies import compare as study

    return study.compare([study.read_entrant(source) for source in sources], progress)


def _loaded(scenario: Source) -> Scenario:
    return scenario if isinstance(scenario, Scenario) and scenario.origin.given else load(scenario)
