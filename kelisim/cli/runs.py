"""The commands that take one scenario."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import kelisim
from kelisim.cli.common import (
    AsJson,
    Catalogs,
    NoFold,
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
from kelisim.errors import ScenarioError, echo
from kelisim.units import NUMBER, TIME


class Detail(StrEnum):
    STAGE = "stage"
    LAYER = "layer"
    KERNEL = "kernel"


def _file(name: str, text: str) -> Any:
    return typer.Option(name, metavar="FILE", help=text)


def run(
    scenario: ScenarioFile,
    settings: Settings = None,
    catalog: Catalogs = None,
    trace: Annotated[
        Path | None, _file("--trace", "Write the timeline: .pftrace or .json, either with .gz.")
    ] = None,
    trace_format: Annotated[
        str | None,
        typer.Option(metavar="perfetto|chrome|pytorch", help="Default: by the file's ending."),
    ] = None,
    detail: Annotated[
        Detail | None, typer.Option(help="Of the trace. Default: the finest that opens at once.")
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="START:END", help="The stretch to trace or draw, like 2s:2.5s."),
    ] = None,
    page: ReportFile = None,
    requests_csv: Annotated[
        Path | None, _file("--requests-csv", "Write a row for each request that was served.")
    ] = None,
    topology_picture: Annotated[
        Path | None, _file("--topology-picture", "Draw the links, coloured by use, as HTML.")
    ] = None,
    no_fold: NoFold = False,
    as_json: AsJson = False,
) -> None:
    """Play the timeline, and print where the time goes."""
    from kelisim.export import tables, traces
    from kelisim.export.output import check_writable

    loaded = kelisim.load(scenario, settings or (), catalog=catalog)
    for option, value in {"--trace-format": trace_format, "--detail": detail}.items():
        if value is not None and trace is None:
            raise ScenarioError("this shapes a trace. Add --trace FILE.", option)
    if window is not None and not (trace or page):
        raise ScenarioError("this shapes a trace or a report. Add --trace FILE.", "--window")
    if requests_csv and loaded.training:
        raise ScenarioError("a training step has no requests. Leave this out.", "--requests-csv")
    if topology_picture:
        _check_picture(topology_picture, loaded)
    if trace:
        traces.check_target(trace, trace_format)
    outputs = [path for path in (trace, requests_csv, topology_picture) if path]
    _check_apart([scenario, *(catalog or ())], loaded, outputs)
    for output in filter(None, (requests_csv, topology_picture)):
        check_writable(output)
    check_report(page, scenario, trace, requests_csv, topology_picture)
    with progress_bar("Playing") as progress:
        result = kelisim.simulate(
            loaded, fold=not no_fold, window=_window(window), progress=progress
        )
    warnings = result.warnings
    if trace:
        warnings += result.write_trace(trace, format=trace_format, detail=detail and detail.value)  # type: ignore[arg-type]
    if topology_picture:
        result.write_topology_picture(topology_picture)
    if requests_csv:
        from kelisim.export.requests_csv import write_requests

        write_requests(result, requests_csv)
    report(result, as_json, lambda: tables.outcome(result), warnings)
    if trace:
        hint = "To see it, drop it on https://ui.perfetto.dev"
        if trace_format == "pytorch":
            hint = "`kelisim inspect` and Holistic Trace Analysis read it."
        note(f"Wrote {shlex.quote(str(trace))}. {hint}")
    write_report(result, page)


def _check_apart(inputs: list[Path], scenario: "kelisim.Scenario", outputs: list[Path]) -> None:
    taken = {path.resolve() for path in inputs}
    if scenario.inference and scenario.inference.requests:
        taken.add(Path(scenario.inference.requests.path))
    for output in outputs:
        if output.resolve() in taken:
            problem = "the command also reads or writes this file. Choose another name."
            raise ScenarioError(problem, file=str(output))
        taken.add(output.resolve())


def _check_picture(path: Path, scenario: "kelisim.Scenario") -> None:
    if not scenario.training:
        raise ScenarioError(
            "only training is followed link by link. Leave this out: the result's links table "
            "gives each class of link.",
            "--topology-picture",
        )
    if path.suffix.lower() not in (".html", ".htm"):
        raise ScenarioError("the picture is a web page. End its name in .html.", file=str(path))


def _window(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    if text.count(":") != 1:
        raise ScenarioError(f"{echo(text)} must be a start and an end, like 2s:2.5s.", "--window")
    start_s, end_s = (read_option("--window", part, TIME, zero=True) for part in text.split(":"))
    if start_s >= end_s:
        raise ScenarioError(f"{echo(text)} must end after it starts, like 2s:2.5s.", "--window")
    return start_s, end_s


def estimate(
    scenario: ScenarioFile,
    settings: Settings = None,
    catalog: Catalogs = None,
    page: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Work out the totals by the closed forms alone."""
    from kelisim.export import tables

    check_report(page, scenario)
    result = kelisim.estimate(kelisim.load(scenario, settings or (), catalog=catalog))
    report(result, as_json, lambda: tables.outcome(result), result.warnings)
    write_report(result, page)


def gaps(
    scenario: ScenarioFile,
    settings: Settings = None,
    catalog: Catalogs = None,
    no_fold: NoFold = False,
    as_json: AsJson = False,
) -> None:
    """Show where devices wait, why, and what removing each cause would gain."""
    from kelisim.export import tables

    loaded = kelisim.load(scenario, settings or (), catalog=catalog)
    with progress_bar("Trying changes") as progress:
        answer = kelisim.gaps(loaded, fold=not no_fold, progress=progress)
    report(answer, as_json, lambda: tables.gaps(loaded, answer), answer.warnings)


def reconcile(
    scenario: ScenarioFile,
    settings: Settings = None,
    catalog: Catalogs = None,
    tolerance: Annotated[
        str, typer.Option(metavar="SHARE", help="Exit with 1 if the totals differ by more.")
    ] = "0.05",
    no_fold: NoFold = False,
    as_json: AsJson = False,
) -> None:
    """Set the closed forms against the timeline, term by term."""
    from kelisim.export import tables

    allowed = read_option("--tolerance", tolerance, NUMBER, zero=True)
    answer = kelisim.reconcile(
        kelisim.load(scenario, settings or (), catalog=catalog), fold=not no_fold
    )
    report(answer, as_json, lambda: tables.reconciliation(answer), answer.warnings)
    if abs(answer.difference) > allowed:
        note(f"The totals differ by {abs(answer.difference):.2%}; the tolerance is {allowed:.2%}.")
        raise typer.Exit(1)
