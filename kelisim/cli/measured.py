"""The commands that take tables of measurements."""

from pathlib import Path
from typing import Annotated

import typer

from kelisim.cli.common import AsJson, Catalogs, note, progress_bar, report
from kelisim.cli.workers import Jobs, Scheduler
from kelisim.errors import ScenarioError

Chart = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Plot predicted against measured.")
]


def validate(
    tables: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE.csv ...]", help="Default: a few figures from papers."),
    ] = None,
    chart: Chart = None,
    catalog: Catalogs = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Predict measured runs, kernels and collectives, and print every error."""
    from kelisim.export import accuracy_chart, accuracy_tables
    from kelisim.scenario.catalog_files import read_catalog
    from kelisim.studies.executors import open_executor
    from kelisim.studies.measured import validate as study
    from kelisim.studies.measured.rows import read_measurements

    measurements, entries = read_measurements(tables or ()), read_catalog(catalog)
    _check_outputs([chart], tables or [])
    with open_executor(jobs, scheduler) as executor, progress_bar("Predicting") as progress:
        validated = study.validate(measurements, entries, executor, progress)
    if chart:
        accuracy_chart.write_chart(validated.rows, chart)
    report(validated, as_json, lambda: accuracy_tables.validation(validated), validated.warnings)


def calibrate(
    tables: Annotated[list[Path], typer.Argument(metavar="FILE.csv ...", help="Measurements.")],
    output: Annotated[Path, typer.Option(metavar="FILE.yaml", help="The catalogue file to write.")],
    report_only: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Predict this source's rows, but do not fit on them."),
    ] = None,
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Start from before the shipped fit, and not from it.")
    ] = False,
    chart: Chart = None,
    catalog: Catalogs = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Fit the constants of devices, links and stacks to your own measurements."""
    from kelisim.catalog import Catalog
    from kelisim.export import accuracy_chart, accuracy_tables
    from kelisim.export.catalog_file import write_catalog
    from kelisim.scenario.catalog_files import read_catalog
    from kelisim.studies.executors import open_executor
    from kelisim.studies.measured import calibrate as study
    from kelisim.studies.measured.rows import read_measurements

    measurements = read_measurements(tables)
    entries = read_catalog(catalog, Catalog(fitted=not afresh))
    _check_outputs([output, chart], [*tables, *(catalog or ())])
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise ScenarioError(
            "a catalogue file is written as YAML. End its name in .yaml.", "--output"
        )
    with open_executor(jobs, scheduler) as executor, progress_bar("Fitting") as progress:
        fit = study.calibrate(
            measurements, entries, executor, report_only=report_only or (), progress=progress
        )
    write_catalog(fit, output)
    if chart:
        accuracy_chart.write_chart(fit.rows, chart)
    report(fit, as_json, lambda: accuracy_tables.calibration(fit), fit.warnings)
    order = ", after your other catalogue files" if catalog else ""
    note(f"Wrote {output}. Use it with --catalog{order}.")


def _check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    from kelisim.export.output import check_writable

    for output in filter(None, outputs):
        if output.resolve() in [path.resolve() for path in inputs]:
            raise ScenarioError("this is one of the inputs. Choose another name.", file=str(output))
        check_writable(output)
