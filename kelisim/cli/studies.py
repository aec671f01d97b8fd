"""The commands that play many scenarios: search, sweep and compare."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import kelisim
from kelisim.cli.common import (
    AsJson,
    Catalogs,
    ReportFile,
    ScenarioFile,
    Settings,
    check_report,
    note,
    progress_bar,
    read_option,
    report,
    write_report,
)
from kelisim.cli.workers import Jobs, Scheduler
from kelisim.errors import ScenarioError, echo
from kelisim.units import NUMBER

_OPTIONS = ("devices", "only", "top", "price", "vary", "jobs", "scheduler")


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


class ChartKind(StrEnum):
    LINE = "line"
    HEATMAP = "heatmap"


Only = Annotated[
    list[str] | None, _option("--only", "KEY=A,B", "Limit a searched key: tp=4,8. Repeatable.")
]
Devices = Annotated[int | None, _option("--devices", "N", "Training's default: the scenario's.")]
Top = Annotated[int, _option("--top", "N", "How many plans to give.")]
Prices = Annotated[
    list[str] | None,
    _option("--price", "[DEVICE=]USD", "Serving: a device-hour's price. Repeat to try others."),
]
Save = Annotated[
    str | None, _option("--save", "FILE|FOLDER", "Write the best plan's scenario, or all plans'.")
]


def search(
    scenario: ScenarioFile,
    devices: Devices = None,
    only: Only = None,
    top: Top = 5,
    price: Prices = None,
    save: Save = None,
    page: ReportFile = None,
    settings: Settings = None,
    catalog: Catalogs = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Find the best plans that fit, or the cheapest deployments that meet the SLO."""
    from kelisim.export import plan_files, study_tables
    from kelisim.scenario.loading import as_written
    from kelisim.studies.search.study import MOST_PLANS

    origin = as_written(scenario, catalog=catalog)
    paths = plan_files.plan_paths(save, min(top, MOST_PLANS)) if save else []
    check_report(page, scenario, *paths)
    if scenario.resolve() in map(Path.resolve, paths):
        raise ScenarioError("this would replace the scenario. Choose another place.", "--save")
    with _as_options(), progress_bar("Searching") as progress:
        found = kelisim.search(
            origin,
            settings or (),
            devices=devices,
            only=only or (),
            top=top,
            price=_prices(price or []),
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    report(found, as_json, lambda: study_tables.search(found), found.warnings)
    _wrote(*plan_files.write_plans([plan.scenario for plan in found.plans], paths))
    write_report(found, page)
    if not found.plans:
        raise typer.Exit(1)


def _prices(texts: list[str]) -> float | dict[str, float] | None:
    prices = {
        device.strip(): read_option("--price", usd, NUMBER)
        for device, _, usd in (text.rpartition("=") for text in texts)
    }
    if len(prices) < len(texts) or ("" in prices and len(prices) > 1):
        raise ScenarioError(f"{echo(texts)} must be one price, or DEVICE=USD for each.", "--price")
    return prices.get("") or prices or None


Vary = Annotated[list[str], _option("--vary", "KEY=A,B,C", "A key and its values. Repeatable.")]
BestPlan = Annotated[bool, typer.Option("--best-plan", help="Search anew at each point.")]
Output = Annotated[
    Path | None, _option("--output", "FILE", "Write .csv or .json. Cut short, it then resumes.")
]
Metric = Annotated[
    str | None, _option("--metric", "COLUMN", "A figure for the report to draw first.")
]
Kind = Annotated[
    ChartKind | None, typer.Option(help="In the report. Default: a heat map for two keys.")
]


def sweep(
    scenario: ScenarioFile,
    vary: Vary,
    best_plan: BestPlan = False,
    only: Only = None,
    output: Output = None,
    page: ReportFile = None,
    metric: Metric = None,
    chart_kind: Kind = None,
    settings: Settings = None,
    catalog: Catalogs = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Play a grid of scenarios, and give a row for each."""
    from kelisim.export import study_tables
    from kelisim.export.report.sweep import check_choices
    from kelisim.scenario.loading import as_written

    if not page and (metric or chart_kind):
        option = "--metric" if metric else "--chart-kind"
        raise ScenarioError("this shapes a chart. Add --report FILE.html.", option)
    check_report(page, scenario, output)
    with _as_options(), progress_bar("Sweeping") as progress:
        check_choices(vary, metric, chart_kind)
        answer = kelisim.sweep(
            as_written(scenario, catalog=catalog),
            vary,
            settings or (),
            best_plan=best_plan,
            only=only or (),
            output=output,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    report(answer, as_json, lambda: study_tables.sweep(answer), answer.warnings)
    _wrote(output)
    write_report(answer, page, metric=metric, kind=chart_kind)


def compare(
    files: Annotated[
        list[Path], typer.Argument(metavar="A B ...", help="Scenarios, or results of run --json.")
    ],
    page: ReportFile = None,
    settings: Settings = None,
    catalog: Catalogs = None,
    as_json: AsJson = False,
) -> None:
    """Set scenarios or saved results side by side."""
    from kelisim.export import study_tables
    from kelisim.studies.compare import saved_result

    check_report(page, *files)
    saved = [file for file in files if saved_result(file) is not None]
    if saved and (settings or catalog):
        raise ScenarioError(
            f"{saved[0]} is a result, which is shown as it was saved. Compare its scenario.",
            "--set" if settings else "--catalog",
        )
    sources = [f if f in saved else kelisim.load(f, settings or (), catalog=catalog) for f in files]
    with progress_bar("Playing") as progress:
        answer = kelisim.compare(*sources, progress=progress)
    report(answer, as_json, lambda: study_tables.comparison(answer), answer.warnings)
    write_report(answer, page)


def _wrote(*paths: Path | None) -> None:
    if written := [str(path) for path in paths if path]:
        note(f"Wrote {shlex.join(written)}")


@contextmanager
def _as_options() -> Iterator[None]:
    """An error names an argument as it is spelt here."""
    try:
        yield
    except ScenarioError as error:
        if error.key.partition(" ")[0] in _OPTIONS:
            raise ScenarioError(error.problem, f"--{error.key}") from None
        raise
