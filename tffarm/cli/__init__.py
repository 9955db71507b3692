"""The `tffarm` command."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from tffarm.errors import FarmError, UnavailableError, describe_os_error

_USER_MODULES = ("init", "build", "get", "flags", "bazel", "check", "builds", "targets", "tensorflows", "warm")
_OPERATOR_MODULES = ("services", "tokens", "storage", "doctor.command")


def main() -> None:
    app = typer.Typer(
        epilog="Exit status: 0 success, 1 the build or the check failed, 2 wrong use, 3 no farm.",
        callback=_about,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    # Most commands live in a module of the same name. Importing only that one makes them start sooner.
    named = [name for name in _USER_MODULES if name in sys.argv[1:2]]
    for commands in _import_quickly(named or [*_USER_MODULES, *_OPERATOR_MODULES]):
        app.add_typer(commands)
    try:
        app(prog_name="tffarm")
    except FarmError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3 if isinstance(error, UnavailableError) else 2)
    except OSError as error:
        print(f"error: {describe_os_error(error)}", file=sys.stderr)
        sys.exit(2)
    finally:
        # Python would otherwise search everything for cycles once more before it exits.
        gc.freeze()


def _import_quickly(modules: Sequence[str]) -> list[typer.Typer]:
    """Import the modules and return their commands. Imports are nearly all the time that a cache hit takes."""
    # httpx would load a command line of its own, and pydantic would search every installed package for plugins.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.disable()
    commands = [import_module(f"tffarm.cli.{name}").app for name in modules]
    gc.freeze()
    gc.enable()
    return commands


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"tffarm {version('tffarm')}")
        raise typer.Exit


def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Build TensorFlow custom ops and libtensorflow, with proof that they link and load."""
