"""The commands that ask what hardware a goal needs."""

import typer

app = typer.Typer()
