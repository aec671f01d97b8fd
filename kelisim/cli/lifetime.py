"""The command that plays a system's life."""

import typer

app = typer.Typer()
