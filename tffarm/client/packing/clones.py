"""Cloning a git address with the user's own git, so that their credentials and settings apply and stay with them."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tffarm.client.packing.ignores import git_environment
from tffarm.errors import InvalidInputError
from tffarm.results import GitOrigin
from tffarm.sources.git_addresses import GitAddress, parse_git_address, without_credentials

_COMMIT = re.compile(r"[0-9a-fA-F]{4,64}")
_MAX_LINES_QUOTED = 8


@dataclass(frozen=True)
class LocalSources:
    """Sources on this machine: a folder, a file or an archive."""

    path: Path
    origin: GitOrigin | None = None

    @property
    def fields(self) -> dict[str, object]:
        """The fields of a request that say where the sources came from."""
        return {"origin": self.origin.model_dump(exclude_none=True)} if self.origin else {}


def git_address(sources: Path | str) -> GitAddress | None:
    """Return the address that `sources` is, or None if it is a path. A file that exists is never an address."""
    return None if isinstance(sources, Path) or os.path.lexists(sources) else parse_git_address(sources)


@contextmanager
def local_sources(sources: Path | str, announce: Callable[[str], object] = lambda text: None) -> Iterator[LocalSources]:
    """Yield a path as it is, and a git address as a clone that is deleted after the block."""
    address = git_address(sources)
    if address is None:
        yield LocalSources(Path(sources))
        return
    announce(f"Cloning {address.public_url}")
    with TemporaryDirectory(prefix="tffarm-", ignore_cleanup_errors=True) as parent:
        name = re.sub(r"^\W+|[^\w.-]", "", re.split("[/:]", address.public_url.rstrip("/"))[-1].removesuffix(".git"))
        clone = _Clone(address, Path(parent).resolve() / (name[:100] or "sources"))
        commit = clone.check_out()
        folder = (clone.folder / (address.subdirectory or "")).resolve()
        if not (folder.is_dir() and folder.is_relative_to(clone.folder) and ".git" not in folder.parts):
            raise InvalidInputError(
                f"Commit {commit[:12]} of {address.public_url} has no folder {address.subdirectory}."
            )
        yield LocalSources(
            folder, GitOrigin(address=address.public_url, commit=commit, subdirectory=address.subdirectory)
        )


class _GitError(InvalidInputError):
    """A command of git's failed."""


@dataclass(frozen=True)
class _Clone:
    address: GitAddress
    folder: Path

    def check_out(self) -> str:
        """Fetch as little history as the server allows, check out the files and submodules, and return the commit."""
        url, ref = self.address.public_url, self.address.ref
        self.folder.mkdir()
        with _failing_as(f"Cannot clone {url}."):
            depth = self._clone()
        with _failing_as(f"Cannot find {f'the branch, tag or commit {ref}' if ref else 'a default branch'} in {url}."):
            commit = self._git("rev-parse", "--verify", f"{self._fetch(ref, depth) if ref else 'HEAD'}^{{commit}}")
        with _failing_as(f"Cannot check out commit {commit[:12]} of {url}."):
            self._git("checkout", "--quiet", "--detach", commit)
        if (self.folder / ".gitmodules").exists():
            advice = "If the build does not need it, clone the repository yourself and build that folder."
            with _failing_as(f"Cannot clone a submodule of {url}. {advice}"):
                self._update_submodules()
        return commit

    def _clone(self) -> list[str]:
        """Clone, and return the options that keep later fetches as shallow."""
        command = ["clone", "--quiet", "--no-checkout", "--origin=origin"]
        try:
            self._git(*command, "--depth=1", "--", self.address.url, ".")
        except _GitError as error:
            # A server of plain files cannot cut a history short.
            if "shallow" not in str(error):
                raise
            self._git(*command, "--", self.address.url, ".")
            return []
        return ["--depth=1"]

    def _fetch(self, ref: str, depth: list[str]) -> str:
        """Fetch a branch, a tag or a commit, and return its name in the clone."""
        try:
            self._git("fetch", "--quiet", *depth, "--", "origin", ref)
        except _GitError:
            if not _COMMIT.fullmatch(ref):
                raise
            # No server knows an abbreviated commit, and some send only the tips of their branches.
            whole = ["--unshallow"] if (self.folder / ".git/shallow").exists() else []
            self._git("fetch", "--quiet", "--tags", *whole, "origin", "+refs/heads/*:refs/remotes/origin/*")
            return ref
        return "FETCH_HEAD"

    def _update_submodules(self) -> None:
        command = ["submodule", "--quiet", "update", "--init", "--recursive"]
        try:
            self._git(*command, "--depth=1")
        except _GitError:
            # As in `_clone` and `_fetch`, the whole history may be needed.
            self._git("submodule", "--quiet", "deinit", "--force", "--all")
            shutil.rmtree(self.folder / ".git/modules", ignore_errors=True)
            self._git(*command)

    def _git(self, *arguments: str) -> str:
        try:
            done = subprocess.run(
                # The files are for a Linux sandbox, and must give everyone the same cache key.
                ["git", "-c", "core.autocrlf=false", "-c", "core.eol=lf", *arguments],
                cwd=self.folder,
                env=git_environment() | {"LANGUAGE": "en"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except FileNotFoundError as error:
            raise InvalidInputError("A git address needs git, which is not on the PATH.") from error
        if done.returncode:
            said = without_credentials(done.stderr.replace(self.address.url, self.address.public_url))
            lines = list(dict.fromkeys(filter(None, said.splitlines())))[:_MAX_LINES_QUOTED]
            raise _GitError("\n".join("".join(filter(str.isprintable, line)) for line in lines))
        return done.stdout.strip()


@contextmanager
def _failing_as(sentence: str) -> Iterator[None]:
    try:
        yield
    except _GitError as error:
        raise InvalidInputError(f"{sentence} Git says:\n{error}") from error
