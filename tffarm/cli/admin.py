"""The operator's commands."""

import typer

from tffarm.cli import storage, tokens
from tffarm.cli.doctor import command as doctor

app = typer.Typer()
app.add_typer(tokens.app, name="token")
app.add_typer(storage.app)
app.add_typer(doctor.app)
