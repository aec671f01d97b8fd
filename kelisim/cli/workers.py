"""The options of the commands that play many runs."""

from typing import Annotated

import typer

Jobs = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", help="Processes to use. Default: one for each core."),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Use a Dask cluster: tcp://HOST:8786."),
]
