"""The operator's commands."""

import typer

from tffarm.cli import doctor, storage, tokens

app = typer.Typer()
app.add_typer(tokens.app, name="token")
app.add_typer(storage.app)
app.add_typer(doctor.app)
