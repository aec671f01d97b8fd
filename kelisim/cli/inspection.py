"""The command that reads profiler traces."""

import typer

app = typer.Typer()
