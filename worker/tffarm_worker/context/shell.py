"""A recipe's interface to a sandbox: running logged, cancellable commands, and copying files in and out."""

import codecs
import io
import re
import shutil
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile

from tffarm.disk.space import Disk
from tffarm.disk.tar import Link, Member, tar_chunks
from tffarm.errors import DiskFullError, UnavailableError
from tffarm.results import FailureKind
from tffarm_worker.context.failures import BuildFailedError, CommandStoppedError, failed, tells_of_full_disk
from tffarm_worker.context.journal import Journal
from tffarm_worker.sandboxes.sandbox import Command, Resource, Sandbox, SandboxSpec, Sink

SOURCES = "src"
"""The folder of the sandbox that holds the submitted files."""

_MAX_OUTPUT_CHARACTERS = 1 << 20
_LAST_OUTPUT_CHARACTERS = 64 << 10
_MAX_READ_BYTES = 64 << 20
_FULL_DISK_BYTES = 64 << 10
# These steps run the submitter's code, so their output is not trusted, and their disk use is not the farm's fault.
_RUNNING_SUBMITTED_CODE = (FailureKind.LOAD, FailureKind.TEST)


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str

    @property
    def succeeded(self) -> bool:
        return self.status == 0


class Shell:
    """Runs commands in one sandbox. Paths of files in the sandbox are relative to its work folder."""

    def __init__(self, sandbox: Sandbox, spec: SandboxSpec, journal: Journal, scratch: Path) -> None:
        self._sandbox = sandbox
        self._spec = spec
        self._journal = journal
        self._scratch = scratch
        self.work = sandbox.work

    @property
    def usr(self) -> PurePosixPath:
        return self._sandbox.usr

    def run(
        self,
        argv: Sequence[str | PurePosixPath],
        *,
        cwd: str = ".",
        env: Mapping[str, str] | None = None,
        stdin: Iterable[bytes] | None = None,
        stdout: Sink | None = None,
        may_start_early: bool = False,
    ) -> Outcome:
        """Run a command. Output that does not go to `stdout` is logged, and returned without its middle if long."""
        words = list(map(str, argv))
        self._journal.note_command(words)
        return self._execute(words, cwd, env or {}, stdin, stdout, may_start_early)

    def run_checked(self, argv: Sequence[str | PurePosixPath], *, cwd: str = ".") -> None:
        """Run a command that takes no submitted input, so that its failure is an infrastructure failure."""
        outcome = self.run(argv, cwd=cwd)
        if not outcome.succeeded:
            raise failed(FailureKind.INFRASTRUCTURE, "An internal command of the farm failed.", outcome.output)

    def read(self, argv: Sequence[str | PurePosixPath], *, cwd: str = ".", stdin: bytes = b"") -> bytes:
        """Return the standard output of a command that only looks at the sandbox's files, whatever its exit status."""
        output = bytearray()

        def keep(data: bytes) -> None:
            output.extend(data)
            if len(output) > _MAX_READ_BYTES:
                limit = f"{_MAX_READ_BYTES:,} bytes"
                raise failed(self._journal.failure_kind, f"The list of what the build did or made passes {limit}.")

        self._execute(list(map(str, argv)), cwd, {}, [stdin], keep)
        return bytes(output)

    def read_all(self, argv: Sequence[str], *, cwd: str = ".") -> str:
        """Like `read`, but return the text of both standard output and standard error."""
        return self.read(["sh", "-c", '"$@" 2>&1', "sh", *argv], cwd=cwd).decode(errors="replace")

    def copy_into(self, files: Mapping[str, str | Path | Link], folder: str = ".") -> None:
        """Copy files in. Each value is a file's text, a file on the worker, or a symbolic link."""
        if files:
            self.copy_tar_into(tar_chunks(Member(name, content, 0o755) for name, content in files.items()), folder)

    def copy_tar_into(self, chunks: Iterable[bytes], folder: str, *, also_make: str = ".") -> None:
        argv = ["sh", "-c", 'mkdir -p "$0" "$1" && exec tar -x --touch -C "$0"', folder, also_make]
        outcome = self._execute(argv, ".", {}, chunks, None)
        if not outcome.succeeded:
            raise failed(self._journal.failure_kind, "The files could not be copied into the sandbox.", outcome.output)

    def copy_out(self, files: Mapping[str, Path]) -> None:
        """Copy files out. Links are followed inside the sandbox, so none can lead to a file of the worker."""
        if not files:
            return
        with TemporaryFile(dir=self._scratch) as archive:

            def append(data: bytes) -> None:
                if archive.tell() + len(data) > self._spec.disk:
                    limit = f"{self._spec.disk:,} bytes (TFFARM_BUILD_DISK)"
                    raise failed(FailureKind.INFRASTRUCTURE, f"The outputs pass the limit of {limit}.")
                archive.write(data)

            argv = ["tar", "-c", "--dereference", "--hard-dereference", "--no-recursion", "--null", "-T", "-"]
            outcome = self._execute(argv, ".", {}, ["\0".join(files).encode()], append)
            if not outcome.succeeded:
                raise failed(self._journal.failure_kind, "An output is missing from the sandbox.", outcome.output)
            archive.seek(0)
            with tarfile.open(fileobj=archive, mode="r:", encoding="utf-8") as tar:
                for (name, destination), member in zip(files.items(), tar, strict=True):
                    content = tar.extractfile(member) if member.isfile() else None
                    if content is None:
                        raise failed(self._journal.failure_kind, f"The output {name} is not a regular file.")
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    with destination.open("wb") as file:
                        shutil.copyfileobj(content, file)

    def _execute(
        self,
        argv: list[str],
        cwd: str,
        env: Mapping[str, str],
        stdin: Iterable[bytes] | None,
        stdout: Sink | None,
        may_start_early: bool = False,
    ) -> Outcome:
        self._journal.check()
        start, end = io.StringIO(), ""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")

        def log(data: bytes) -> None:
            nonlocal end
            # PostgreSQL cannot store NUL. Paths are made relative to the sources, as the user knows them.
            text = decoder.decode(data).replace("\0", "").replace("\r", "").replace(f"{self.work / SOURCES}/", "")
            self._journal.write(text)
            if start.tell() < _MAX_OUTPUT_CHARACTERS:
                start.write(text)
            else:
                end = (end + text)[-_LAST_OUTPUT_CHARACTERS:]

        command = Command(
            argv=argv,
            cwd=self.work / cwd,
            env={"HOME": str(self.work), "SOURCE_DATE_EPOCH": "0", **env},
            stdin=stdin,
            stdout=stdout or log,
            stderr=log,
            may_start_early=may_start_early,
        )
        try:
            status = self._sandbox.execute(command)
            disks = self._disks() if status else []
        except UnavailableError:
            self._raise_if_stopped(start.getvalue() + end)
            raise
        output = start.getvalue() + end
        if status:
            self._raise_if_stopped(output)
            self._raise_if_disk_full(disks, output)
        return Outcome(status, output)

    def _raise_if_stopped(self, output: str) -> None:
        try:
            self._journal.check()
        except BuildFailedError as error:
            raise CommandStoppedError(error.failure, output) from error
        if resource := self._sandbox.exhausted():
            raise CommandStoppedError(self._limit_error(resource).failure, output)

    def _raise_if_disk_full(self, disks: Iterable[Disk], output: str) -> None:
        """Raise if a command failed for lack of disk space.

        The output counts as evidence too: a compiler deletes its unfinished files, so the disk may no longer be full.
        """
        reports_full_disk = self._journal.failure_kind not in _RUNNING_SUBMITTED_CODE and tells_of_full_disk(output)
        for disk in disks:
            is_low = disk.free < self._spec.disk + _FULL_DISK_BYTES
            if disk.free < _FULL_DISK_BYTES or (reports_full_disk and (is_low or "quota" in output)):
                # Docker gives a sandbox file systems of its own, which are as large as the limit in whole pages.
                if 0 <= disk.total - self._spec.disk < _FULL_DISK_BYTES:
                    raise self._limit_error("disk")
                raise DiskFullError("The worker's disk is full.")

    def _disks(self) -> list[Disk]:
        """Return the sizes of the file systems that hold the sandbox's work folder and temporary folder."""
        output = bytearray()
        argv = ["sh", "-c", 'stat --file-system --format="%S %b %a" . "${TMPDIR:-/tmp}"']
        self._sandbox.execute(Command(argv=argv, cwd=self.work, stdout=output.extend, stderr=lambda data: None))
        rows = (map(int, row) for row in re.findall(rb"^(\d{1,19}) (\d{1,19}) (\d{1,19})$", output, re.MULTILINE))
        return [Disk(total=size * blocks, free=size * free) for size, blocks, free in rows if blocks]

    def _limit_error(self, resource: Resource) -> BuildFailedError:
        kind = self._journal.failure_kind
        match resource:
            case "memory":
                kind, limit = FailureKind.OUT_OF_MEMORY, f"{self._spec.memory:,} bytes of memory (TFFARM_BUILD_MEMORY)"
            case "disk":
                setting = "TFFARM_BUILD_VOLUME_SIZE" if self._spec.on_disk else "TFFARM_BUILD_DISK"
                limit = f"{self._spec.work_limit:,} bytes of files ({setting})"
                if kind not in _RUNNING_SUBMITTED_CODE:
                    kind = FailureKind.INFRASTRUCTURE
            case "processes":
                limit = f"{self._spec.processes:,} processes (TFFARM_BUILD_PROCESSES)"
        return failed(kind, f"The build passed the limit of {limit}.")
