"""The `kelisim` command. Each command imports what it needs when it runs."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from kelisim.cli import (
    design,
    inspection,
    lifetime,
    measured,
    parts,
    runs,
    serving,
    starting,
    studies,
    web,
)
from kelisim.cli.common import note
from kelisim.errors import ScenarioError

_BAD_INPUT = 2
_CLOSED_PIPE = 141
_ALLOCATIONS_BETWEEN_COLLECTIONS = 2_000_000

app = typer.Typer(
    help="Simulate the timeline of distributed LLM training and inference.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100},
)
app.command()(runs.run)
app.command()(runs.estimate)
app.command()(runs.gaps)
app.command()(runs.reconcile)
app.command()(studies.compare)
app.command()(studies.sweep)
app.command()(studies.search)
app.command()(serving.capacity)
app.add_typer(design.app, name="design")
app.add_typer(lifetime.app)
app.add_typer(inspection.app)
app.command()(measured.validate)
app.command()(measured.calibrate)
app.command()(parts.schedule)
app.command()(parts.collective)
app.command("list")(parts.list_entries)
app.command()(parts.show)
app.add_typer(starting.app)
app.add_typer(web.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kelisim {version('kelisim')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the process is ours
        # Searching a timeline for garbage, after it is played and at exit, is slow and finds none.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS, 0, 0)
        atexit.register(gc.freeze)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no array here is worth a thread
    try:
        app(arguments, prog_name="kelisim")
    except ScenarioError as error:
        note(str(error))
        sys.exit(_BAD_INPUT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_CLOSED_PIPE)
