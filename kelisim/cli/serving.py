"""Commands that only serving has."""

from typing import Annotated

import kelisim
from kelisim.cli.common import (
    AsJson,
    Catalogs,
    ScenarioFile,
    Settings,
    option,
    progress_bar,
    report,
    spelt_as_options,
)


def capacity(
    scenario: ScenarioFile,
    settings: Settings = None,
    catalog: Catalogs = None,
    seeds: Annotated[
        int, option("--seeds", "N", "How many random streams of requests to try.")
    ] = 3,
    as_json: AsJson = False,
) -> None:
    """The highest arrival rate that meets the SLO, with its range over seeds."""
    from kelisim.export.serving_tables import capacity_renderables

    loaded = kelisim.load(scenario, settings or (), catalog=catalog)
    with spelt_as_options("seeds"), progress_bar("Trying rates") as progress:
        found = kelisim.capacity(loaded, seeds=seeds, progress=progress)
    report(found, as_json, lambda: capacity_renderables(found), found.warnings)
