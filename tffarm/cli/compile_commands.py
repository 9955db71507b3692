"""`tffarm build --compile-commands`."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from tffarm.cli.progress import cancelling_on_interrupt, conclude
from tffarm.client.compile_commands import write_compile_commands
from tffarm.client.http import Client
from tffarm.client.packing.clones import git_address
from tffarm.client.packing.upload import is_archive_file
from tffarm.errors import InvalidInputError
from tffarm.model.request import NO_TESTS
from tffarm.results import State

_OPTION = "--compile-commands"


def editor_folder(sources: str, *, is_matrix: bool) -> Path:
    """Return the folder in which an editor finds the sources, or refuse what it could not use."""
    if is_matrix:
        raise InvalidInputError(f"{_OPTION} is for one target, since an editor reads one database. Build no matrix.")
    path = Path(sources)
    if git_address(sources) or (path.is_file() and is_archive_file(path)):
        raise InvalidInputError(
            f"{_OPTION} needs sources that an editor can open. Clone or unpack them, and build that folder."
        )
    return path if path.is_dir() else path.parent


def write_for_editor(
    client: Client, request: Mapping[str, Any], sources: IO[bytes], folder: Path, output: Path, *, as_json: bool
) -> None:
    """Write the request's database. It comes from a build of its own, so the sources need not compile."""
    request = {**request, **NO_TESTS}
    kind = client.dry_run(request, sources).kind
    if kind != "op":
        raise InvalidInputError(
            f"{_OPTION} is for plain sources, and this is a build of kind {kind}, whose own build system decides how "
            "each file is compiled. Leave out `command` or `kind`, and the farm finds the files and their flags."
        )
    build = client.submit({**request, "kind": "compile-commands"}, sources)
    if not build.state.has_ended:
        print(build.notice or "Collecting the headers for an editor", file=sys.stderr)
    with cancelling_on_interrupt(client, [build]):
        build = client.wait(build)
    if build.state != State.SUCCEEDED:
        conclude(build, as_json=as_json)
    print(f"Wrote {write_compile_commands(client, build, folder, output)} for {build.target}", file=sys.stderr)
    # clangd looks in each folder above a file, and in the `build` of each.
    where = output.resolve()
    if not folder.resolve().is_relative_to(where.parent if where.name == "build" else where):
        print(f"Start clangd with --compile-commands-dir={shlex.quote(str(where))}", file=sys.stderr)
