"""`tffarm gc`, `pin`, `unpin` and `verify`."""

import sys
from collections.abc import Iterator
from typing import Annotated

import typer
from pydantic import ByteSize, TypeAdapter, ValidationError

from tffarm.cli import options
from tffarm.cli.admin_connection import as_admin
from tffarm.cli.builds import BuildId
from tffarm.cli.services import DataDir
from tffarm.client.http import Client
from tffarm.errors import InvalidInputError
from tffarm.results import Verification, readable_size

app = typer.Typer()

_STILL_FULL = "The disk is still full. Remove what else is on it, or evict further with a smaller --max-size."


@app.command()
def gc(
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Such as 50GiB. Default: the farm's configured limits.")
    ] = None,
    dry_run: options.DryRun = False,
    data_dir: DataDir = None,
    as_json: options.Json = False,
) -> None:
    """Evict the least recently used builds until the store fits, and delete what no build uses."""
    limit = None if max_size is None else _parse_size(max_size)
    with as_admin(data_dir) as client:
        result = client.admin.gc(max_size=limit, dry_run=dry_run)
        if not dry_run and client.readiness().full:
            print(_STILL_FULL, file=sys.stderr)
    if as_json:
        print(result.model_dump_json(indent=2))
        return
    evicted, freed = ("Would evict", "Would free") if dry_run else ("Evicted", "Freed")
    for build_id in result.evicted:
        print(f"{evicted} build {build_id}")
    for upload_id in result.evicted_tensorflows:
        print(f"{evicted} the uploaded TensorFlow {upload_id}")
    print(f"{freed} {readable_size(result.freed_bytes)}, leaving {readable_size(result.stored_bytes)}.")


@app.command()
def pin(build_id: BuildId, data_dir: DataDir = None, as_json: options.Json = False) -> None:
    """Keep a build's artifacts, whatever the size limit."""
    with as_admin(data_dir) as client:
        build = client.admin.pin(build_id)
    print(build.model_dump_json(indent=2) if as_json else f"Build {build.id} is pinned.")


@app.command()
def unpin(build_id: BuildId, data_dir: DataDir = None, as_json: options.Json = False) -> None:
    """Let a build be evicted again."""
    with as_admin(data_dir) as client:
        build = client.admin.unpin(build_id)
    print(build.model_dump_json(indent=2) if as_json else f"Build {build.id} is not pinned.")


@app.command()
def verify(dry_run: options.DryRun = False, data_dir: DataDir = None, as_json: options.Json = False) -> None:
    """Check every blob against its digest, and evict the builds of missing or damaged ones. Exits with 1 if any."""
    with as_admin(data_dir) as client:
        pages = list(_verify_pages(client, dry_run))
    result = Verification(
        dry_run=dry_run,
        checked_blobs=sum(page.checked_blobs for page in pages),
        checked_bytes=sum(page.checked_bytes for page in pages),
        lost=[blob for page in pages for blob in page.lost],
        next=None,
    )
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        retired = "Would retire" if dry_run else "Retired"
        for blob in result.lost:
            print(f"{blob.sha256} is {blob.fault}.", *(f"{retired} build {build}." for build in blob.builds))
        print(
            f"Checked {result.checked_blobs:,} blobs, {readable_size(result.checked_bytes)}: {len(result.lost)} lost."
        )
    raise typer.Exit(1 if result.lost else 0)


def _verify_pages(client: Client, dry_run: bool) -> Iterator[Verification]:
    for page in client.admin.verify(dry_run=dry_run):
        if page.next:
            # Digests are uniformly distributed, so the cursor's first digits show the progress.
            print(f"Verifying: {int(page.next[:4], 16) / 0x10000:.0%}", file=sys.stderr)
        yield page


def _parse_size(text: str) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError as error:
        raise InvalidInputError(f"--max-size takes a size such as 500MB or 50GiB, not {text!r}.") from error
