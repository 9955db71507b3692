"""`tffarm flags`."""

import json
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from tffarm.cli import options
from tffarm.client.pkg_config import read_flags
from tffarm.errors import InvalidInputError

app = typer.Typer()


class Library(StrEnum):
    C = "tensorflow"
    CXX = "tensorflow_cc"
    FRAMEWORK = "tensorflow_framework"


@app.command()
def flags(
    prefix: Annotated[Path | None, typer.Option(metavar="DIR", help="Where an archive is installed.")] = None,
    tensorflow: Annotated[
        str | None, typer.Option(metavar="VERSION", help="A release to fetch into your cache, instead of --prefix.")
    ] = None,
    cuda: options.Cuda = None,
    platform: options.Platform = None,
    distribution: options.Distribution = None,
    library: Annotated[Library, typer.Option(help="The C API, the C++ API, or what custom ops link.")] = Library.C,
    cflags: Annotated[bool, typer.Option("--cflags", help="Print only the compiler flags.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="Print only the linker flags.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print the flags that compile and link against libtensorflow, with a run path."""
    target = options.target_fields(tensorflow, cuda, platform, distribution)
    if (prefix and target) or not (prefix or tensorflow):
        raise InvalidInputError("Give either --prefix alone, or --tensorflow with any options that choose a release.")
    found = read_flags(prefix or _fetched(target, library), library)
    both = not (cflags or libs)
    chosen = {"cflags": found.compile if cflags or both else [], "libs": found.link if libs or both else []}
    print(json.dumps(chosen, indent=2) if as_json else shlex.join(chosen["cflags"] + chosen["libs"]))


def _fetched(target: dict[str, object], library: Library) -> Path:
    """Return the cache folder that holds a release's archive, fetching it on first use.

    Programs are linked with this folder as their run path, so it never changes once it exists.
    """
    from tffarm.client.download_cache import download_cache

    is_whole = library != Library.FRAMEWORK

    def fetch(folder: Path) -> None:
        from tffarm.cli.get import fetch_output

        build, _ = fetch_output(target, "archive" if is_whole else "framework-archive", prefix=folder)
        if not build.artifacts:
            print(f"error: Build {build.id} {build.outcome}", file=sys.stderr)
            raise typer.Exit(1)

    name = "-".join(["libtensorflow" if is_whole else "framework", *(str(value) for value in target.values() if value)])
    return download_cache().ensure(f"native/{quote(name, safe='')[:200]}", fetch, lambda message: None)
