"""Options that several commands have."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where the files go.")]
TensorFlow = Annotated[str, typer.Option(metavar="VERSION", help="2.19.1, or 2.19 for its newest patch.")]
Cuda = Annotated[str | None, typer.Option(metavar="VERSION", help="auto, a version such as 12.4, or cpu.")]
Platform = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="linux-x86_64 (the default), linux-aarch64, macos-arm64 or macos-x86_64."),
]
Distribution = Annotated[str | None, typer.Option(metavar="NAME", help="The exact one, such as tensorflow-cpu.")]


def target_fields(
    tensorflow: str | None, cuda: str | None, platform: str | None, distribution: str | None = None
) -> dict[str, object]:
    """Only what was given, so that a tffarm.toml decides the rest."""
    given = {"tensorflow": tensorflow, "cuda": cuda, "platform": platform, "distribution": distribution}
    return {name: None if (name, value) == ("cuda", "cpu") else value for name, value in given.items() if value}
