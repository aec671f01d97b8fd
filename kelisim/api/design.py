"""The questions turned round: what hardware a goal needs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kelisim.api.runs import loaded
from kelisim.run.outcome import Progress
from kelisim.scenario.catalog_files import CatalogFiles
from kelisim.scenario.loading import Overrides, Source
from kelisim.studies.executors import open_executor

if TYPE_CHECKING:
    from kelisim.studies.design.bandwidth import Bandwidths
    from kelisim.studies.design.budget import Budget
    from kelisim.studies.design.feasible import Region
    from kelisim.studies.design.sensitivity import Sensitivity
    from kelisim.studies.values import Values


def design_bandwidth(
    scenario: Source,
    *,
    link: str | None = None,
    tolerance: float | str = 0.02,
    metric: str | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> "Bandwidths":
    """The least bandwidth that hides the traffic of `nic`, `scale-up` or `offload`, or of each.

    Traffic is hidden if the run is within `tolerance` of its time with no limit on that link.
    """
    from kelisim.studies.design.bandwidth import bandwidths

    with open_executor(jobs) as executor:
        return bandwidths(loaded(scenario), link, tolerance, metric, executor, progress)


def design_feasible(
    scenario: Source,
    *,
    target: float | str | None = None,
    link: str | None = None,
    metric: str | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> "Region":
    """The latencies and bandwidths of `nic` or `scale-up` with which a run meets a target time.

    The default target is 10% over the scenario's own time.
    """
    from kelisim.studies.design.feasible import region

    with open_executor(jobs) as executor:
        return region(loaded(scenario), target, link, metric, executor, progress)


def design_sensitivity(
    scenario: Source,
    *,
    step: float | str = 0.05,
    metric: str | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> "Sensitivity":
    """The elasticity of the time to each hardware figure, from runs a `step` to either side."""
    from kelisim.studies.design.sensitivity import sensitivity

    with open_executor(jobs) as executor:
        return sensitivity(loaded(scenario), step, metric, executor, progress)


def design_budget(
    scenario: Source,
    overrides: Overrides = (),
    *,
    catalog: CatalogFiles = None,
    money: float | str | None = None,
    power: float | str | None = None,
    transistors: float | str | None = None,
    device: str | Sequence[str] = (),
    only: "Values" = (),
    jobs: int | None = None,
    progress: Progress | None = None,
) -> "Budget":
    """The fastest system within every limit given; with none, within the price of its own.

    `device` names the accelerators to choose from. `overrides` and `only` pin and limit plans as
    they do in `search`.
    """
    from kelisim.studies.design.allowance import Allowance
    from kelisim.studies.design.budget import best_systems
    from kelisim.studies.search.brief import load_brief

    allowance = Allowance.read(money, power, transistors)
    asked = load_brief(scenario, overrides, catalog, None, only)
    names = [device] if isinstance(device, str) else device
    with open_executor(jobs) as executor:
        return best_systems(asked, allowance, names, executor, progress)
