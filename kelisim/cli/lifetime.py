"""The command that plays a system's life."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import kelisim
from kelisim.cli.common import (
    AsJson,
    Catalogs,
    ReportFile,
    Settings,
    check_report,
    note,
    progress_bar,
    report,
    write_report,
)
from kelisim.errors import ScenarioError

app = typer.Typer()


@app.command()
def lifetime(
    plan: Annotated[
        Path, typer.Argument(metavar="PLAN", help="A system and its workloads: YAML, JSON or TOML.")
    ],
    settings: Settings = None,
    catalog: Catalogs = None,
    trace: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the timeline: .pftrace or .json, either with .gz."
        ),
    ] = None,
    report_file: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Several workloads over a system's life: failures, checkpoints, goodput, energy and cost."""
    from kelisim.export import lifetime_tables, traces

    check_report(report_file, plan, trace)
    if trace:
        traces.check_target(trace)
    with progress_bar("Playing the years") as progress:
        answer = kelisim.lifetime(plan, settings or (), catalog=catalog, progress=progress)
    scenarios = (Path(each.scenario.origin.file) for each in answer.plan.plan.workloads)
    if trace and trace.resolve() in [p.resolve() for p in (plan, *scenarios, *(catalog or ()))]:
        problem = "the command also reads this file. Give the trace another name."
        raise ScenarioError(problem, file=str(trace))
    left_out = answer.write_trace(trace) if trace else []
    report(answer, as_json, lambda: lifetime_tables.renderables(answer), answer.warnings + left_out)
    if trace:
        note(f"Wrote {shlex.quote(str(trace))}")
    write_report(answer, report_file)
