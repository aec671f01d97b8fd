"""Commands that only serving has."""

from typing import Annotated

import typer

from kelisim.cli.common import AsJson, Catalogs, ScenarioFile, Settings, progress_bar, report


def capacity(
    scenario: ScenarioFile,
    settings: Settings = None,
    catalog: Catalogs = None,
    seeds: Annotated[
        int, typer.Option(min=1, max=100, help="How many random streams of requests to try.")
    ] = 3,
    as_json: AsJson = False,
) -> None:
    """The highest arrival rate that meets the SLO, with its range over seeds."""
    import kelisim
    from kelisim.export.serving_tables import capacity_renderables

    loaded = kelisim.load(scenario, settings or (), catalog=catalog)
    with progress_bar("Trying rates") as progress:
        found = kelisim.capacity(loaded, seeds=seeds, progress=progress)
    report(found, as_json, lambda: capacity_renderables(found), found.warnings)
