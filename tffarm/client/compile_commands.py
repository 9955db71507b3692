"""Writing a compile_commands.json whose paths are this machine's, from a build of the kind `compile-commands`."""

import os
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tffarm.client.download_cache import download_cache
from tffarm.client.http import Client
from tffarm.client.output_records import OutputRecords, fingerprint
from tffarm.client.prefix import unpack
from tffarm.disk.atomic import replace_text
from tffarm.errors import ConflictError, InvalidInputError
from tffarm.model.compile_commands import COMMANDS, DATABASE, HEADERS, CompileCommand, headers_archive
from tffarm.results import Attachment, Build


def write_compile_commands(client: Client, build: Build, sources: Path, output: Path) -> Path:
    """Write the database for the folder `sources` into `output`, and return its path.

    The headers go to the user's cache. They are never evicted, since an editor may read them at any time.
    """
    destination, top = output / DATABASE, sources.resolve()
    if destination.is_symlink() or (destination.exists() and not destination.is_file()):
        raise ConflictError(f"{destination} is a link or a folder. Move or delete it, or choose another folder.")
    attachments = {attachment.name: attachment for attachment in build.attachments}
    if DATABASE not in attachments:
        raise InvalidInputError(f"Build {build.id} ({build.kind}, {build.state}) has no {DATABASE}.")
    with TemporaryDirectory() as scratch:
        client.fetch(attachments[DATABASE], Path(scratch, DATABASE))
        commands = COMMANDS.validate_json(Path(scratch, DATABASE).read_bytes())

    @cache
    def local(word: str) -> str:
        first, _, rest = word.partition("/")
        number, _, below = rest.partition("/")
        archive = attachments.get(headers_archive(number)) if first == HEADERS else None
        return str(_headers(client, archive) / below) if archive else word

    # A source that the farm generated, or that a patch added, is not on this machine.
    present = [
        CompileCommand(directory=str(top), file=str(top / one.file), arguments=list(map(local, one.arguments)))
        for one in commands
        if os.path.lexists(top / one.file)
    ]
    replace_text(destination, COMMANDS.dump_json(present, indent=2).decode() + "\n")
    # The record keeps it out of the next upload, which is then still a hit.
    OutputRecords().add(destination, fingerprint(destination), is_copy=False)
    return destination


def _headers(client: Client, archive: Attachment) -> Path:
    if not archive.sha256.isalnum():
        raise InvalidInputError(f"The farm gives {archive.name} the digest {archive.sha256!r}.")
    return download_cache().ensure(
        f"headers/{archive.sha256[:32]}", partial(_fetch, client, archive), lambda text: None
    )


def _fetch(client: Client, archive: Attachment, folder: Path) -> None:
    with TemporaryDirectory(dir=folder.parent) as scratch:
        client.fetch(archive, Path(scratch, "headers.tar.gz"))
        unpack(Path(scratch, "headers.tar.gz"), folder)
