"""The commands that write a scenario to start from."""

import typer

app = typer.Typer()
