"""What the commands share: their options, and how they print."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kelisim.errors import ScenarioError
from kelisim.units import Dimension

if TYPE_CHECKING:
    from rich.console import RenderableType

ScenarioFile = Annotated[
    Path, typer.Argument(metavar="SCENARIO", help="A scenario in YAML, JSON or TOML.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: parallel.tp=4. Repeatable."),
]
Catalogs = Annotated[
    list[Path] | None,
    typer.Option("--catalog", metavar="FILE", help="Add or change catalogue entries. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
NoFold = Annotated[bool, typer.Option("--no-fold", help="Play every rank and kernel on its own.")]
ReportFile = Annotated[
    Path | None,
    typer.Option("--report", metavar="FILE.html", help="Draw it, in one page that works offline."),
]

_QUIET_S = 1.0
_LEAST_COLUMNS = 72


def read_option(option: str, text: str, dimension: Dimension, *, zero: bool = False) -> float:
    """An option's quantity, which is positive unless `zero` allows that too."""
    from kelisim.schema import quantity

    return quantity(dimension, zero=zero).read(text, option)


def report(
    answer: Any,
    as_json: bool,
    renderables: Callable[[], Iterable["RenderableType"]],
    warnings: Iterable[str] = (),
) -> None:
    """Print an answer on standard output, for programs or for people; warnings go beside it."""
    if as_json:
        from kelisim.run.outcome import plain

        print(json.dumps(plain(answer), indent=2, allow_nan=False))
    else:
        print(_drawn(renderables()))
    sys.stdout.flush()
    for warning in warnings:
        note(f"warning: {warning}")


def _drawn(renderables: Iterable["RenderableType"]) -> str:
    from rich.console import Console

    console = Console(highlight=False, markup=False, emoji=False)
    # Narrower still, and columns of numbers would be cut short.
    console.size = (max(console.width, _LEAST_COLUMNS), console.height)
    with console.capture() as capture:
        for renderable in renderables:
            console.print(renderable)
    text = "\n".join(line.rstrip() for line in capture.get().splitlines()).strip("\n")
    return text.encode(console.encoding, "replace").decode(console.encoding)


def note(text: str) -> None:
    print(text, file=sys.stderr)


def check_report(path: Path | None, *others: Path | None) -> None:
    """Refuse `--report` before any long work. `others` are the command's inputs and outputs."""
    if path:
        from kelisim.export.report.page import check_target

        if path.resolve() in [other.resolve() for other in others if other]:
            problem = "the command also reads or writes this file. Give the report another name."
            raise ScenarioError(problem, file=str(path))
        check_target(path)


def write_report(answer: object, path: Path | None, **choices: Any) -> None:
    """What `--report` asks for, if it was given."""
    if path:
        from kelisim.api.reports import report_of
        from kelisim.export.report.page import write_page

        with progress_bar("Drawing the report") as progress:
            write_page(report_of(answer, progress=progress, **choices), path)
        note(f"Wrote {shlex.quote(str(path))}")


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Shown on standard error, once the work has taken long enough to need it."""
    began_s = monotonic()
    shown: list[Callable[[int, int], None]] = []
    with ExitStack() as stack:

        def update(done: int, total: int) -> None:
            if not shown and monotonic() - began_s > _QUIET_S:
                from rich.console import Console
                from rich.progress import Progress

                console = Console(stderr=True)
                bar = Progress(
                    console=console, transient=console.is_terminal, redirect_stdout=False
                )
                task = stack.enter_context(bar).add_task(description)
                shown.append(lambda done, total: bar.update(task, completed=done, total=total))
            if shown:
                shown[0](done, total)

        yield update
