"""The commands that ask what hardware a goal needs."""

from typing import Annotated

import typer

import kelisim
from kelisim.cli.common import (
    AsJson,
    Catalogs,
    Jobs,
    Only,
    ReportFile,
    ScenarioFile,
    Settings,
    option,
    progress_bar,
    report,
    spelt_as_options,
)
from kelisim.cli.outputs import check_outputs, inputs_of, write_report, wrote

app = typer.Typer(help="Find what hardware a goal needs.", no_args_is_help=True)

_ARGUMENTS = (
    *("link", "tolerance", "target", "step", "metric", "jobs"),
    *("money", "power", "transistors", "device", "only"),
)

_Metric = Annotated[
    str | None,
    option(
        "--metric",
        "TIME",
        "Serving: the time that counts, like ttft_p99_s. "
        "Default: total_s, or latency_mean_s where requests arrive at a rate.",
    ),
]


@app.command()
def bandwidth(
    scenario: ScenarioFile,
    link: Annotated[
        str | None, option("--link", "LINK", "nic, scale-up or offload. Default: each in use.")
    ] = None,
    tolerance: Annotated[
        str, option("--tolerance", "SHARE", "Allowed over the time with no limit on the link.")
    ] = "2%",
    metric: _Metric = None,
    report_file: ReportFile = None,
    settings: Settings = None,
    catalog: Catalogs = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Find the least bandwidth at which a link's traffic is hidden."""
    from kelisim.export import design_tables

    loaded = kelisim.load(scenario, settings or (), catalog=catalog)
    check_outputs([scenario], report_file=report_file)
    with spelt_as_options(*_ARGUMENTS), progress_bar("Playing") as progress:
        answer = kelisim.design_bandwidth(
            loaded, link=link, tolerance=tolerance, metric=metric, jobs=jobs, progress=progress
        )
    report(answer, as_json, lambda: design_tables.bandwidths(answer), answer.warnings)
    write_report(answer, report_file)


@app.command()
def feasible(
    scenario: ScenarioFile,
    target: Annotated[
        str | None, option("--target", "TIME", "Like 1.5s. Default: 10% over the scenario's.")
    ] = None,
    link: Annotated[
        str | None, option("--link", "LINK", "nic or scale-up. Default: nic, if it is in use.")
    ] = None,
    metric: _Metric = None,
    report_file: ReportFile = None,
    settings: Settings = None,
    catalog: Catalogs = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Find the latencies and bandwidths that meet a target time. Exit 1 if none does."""
    from kelisim.export import design_tables

    loaded = kelisim.load(scenario, settings or (), catalog=catalog)
    check_outputs([scenario], report_file=report_file)
    with spelt_as_options(*_ARGUMENTS), progress_bar("Playing") as progress:
        answer = kelisim.design_feasible(
            loaded, target=target, link=link, metric=metric, jobs=jobs, progress=progress
        )
    report(answer, as_json, lambda: design_tables.region(answer), answer.warnings)
    write_report(answer, report_file)
    if not answer.edge:
        raise typer.Exit(1)


@app.command()
def sensitivity(
    scenario: ScenarioFile,
    step: Annotated[
        str, option("--step", "SHARE", "By which each figure is lowered and raised.")
    ] = "5%",
    metric: _Metric = None,
    report_file: ReportFile = None,
    settings: Settings = None,
    catalog: Catalogs = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Find which hardware figures the time follows most."""
    from kelisim.export import design_tables

    loaded = kelisim.load(scenario, settings or (), catalog=catalog)
    check_outputs([scenario], report_file=report_file)
    with spelt_as_options(*_ARGUMENTS), progress_bar("Playing") as progress:
        answer = kelisim.design_sensitivity(
            loaded, step=step, metric=metric, jobs=jobs, progress=progress
        )
    report(answer, as_json, lambda: design_tables.sensitivity(answer), answer.warnings)
    write_report(answer, report_file)


@app.command()
def budget(
    scenario: ScenarioFile,
    money: Annotated[
        str | None,
        option("--money", "USD", "Like 100M. With no limit given: the scenario's own price."),
    ] = None,
    power: Annotated[
        str | None, option("--power", "WATTS", "At the facility's meter, like 5MW.")
    ] = None,
    transistors: Annotated[
        str | None, option("--transistors", "N", "Of all accelerators, like 3e14.")
    ] = None,
    device: Annotated[
        list[str] | None, option("--device", "NAME", "Choose only among these. Repeatable.")
    ] = None,
    only: Only = None,
    save: Annotated[str | None, option("--save", "FILE", "Write the winner's scenario.")] = None,
    report_file: ReportFile = None,
    settings: Settings = None,
    catalog: Catalogs = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Find the fastest system within a budget. Exit 1 if none can run the job."""
    from kelisim.export import design_tables, plan_files

    paths = plan_files.plan_paths(save, 1) if save else []
    check_outputs(inputs_of(scenario, settings, catalog), *paths, report_file=report_file)
    with spelt_as_options(*_ARGUMENTS), progress_bar("Playing") as progress:
        answer = kelisim.design_budget(
            scenario,
            settings or (),
            catalog=catalog,
            money=money,
            power=power,
            transistors=transistors,
            device=[name for names in device or () for name in names.split(",")],
            only=only or (),
            jobs=jobs,
            progress=progress,
        )
    report(answer, as_json, lambda: design_tables.budget(answer), answer.warnings)
    wrote(*plan_files.write_plans([each.plan.scenario for each in answer.systems], paths))
    write_report(answer, report_file)
    if not answer.systems:
        raise typer.Exit(1)
