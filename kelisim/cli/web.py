"""The command that serves the web application."""

import typer

app = typer.Typer()
