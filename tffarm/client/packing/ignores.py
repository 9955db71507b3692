"""Deciding which files of a folder are ignored, by Git's rules and by .tffarmignore files."""

import os
import subprocess
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tffarm.errors import InvalidInputError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec, Pattern

_GENERATED_FOLDERS = ("__pycache__", "CMakeFiles")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
# Git sets these when it runs a hook. If inherited, they would point every Git command at that hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")

_Rules = list[tuple[Path, "GitIgnoreSpec"]]


class Status(Enum):
    """How the ignore rules treat a path."""

    VISIBLE = auto()
    INCLUDED = auto()
    """Included by a negated (`!`) pattern in a .tffarmignore."""
    IGNORED = auto()
    """Ignored by Git, and not tracked."""
    GENERATED = auto()
    """Part of a virtual environment or a similar generated folder, which is not even searched for inputs."""
    EXCLUDED = auto()
    """Excluded on purpose, by a .tffarmignore. The .git folder has this status too."""

    @property
    def is_sent(self) -> bool:
        return self in (Status.VISIBLE, Status.INCLUDED)


class Ignores:
    """The ignore rules of a folder. A .tffarmignore takes precedence, then what Git tracks, then .gitignore."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._repository = next((above for above in (top, *top.parents) if (above / ".git").exists()), top)
        self._rules = cache(self._read_rules)
        self._tracked = cache(self._tracked_files)
        self._repository_of = cache(self._find_repository)
        self._folder_status = cache(lambda folder: self._untracked_status(folder, is_folder=True))
        self.git_failed = False
        """Whether Git failed to list a repository's files, because it is not installed or refused the repository."""

    def status(self, path: Path, *, is_folder: bool = False) -> Status:
        """Return the status of a path below the top folder. A folder that is not sent may hold files that are."""
        status = self._folder_status(path) if is_folder else self._untracked_status(path, is_folder=False)
        if status in (Status.IGNORED, Status.GENERATED) and self.is_tracked(path):
            return Status.VISIBLE
        return status

    def is_tracked(self, path: Path) -> bool:
        """Return whether Git tracks this file or submodule, or anything in this folder."""
        return path in self._tracked(self._repository_of(path.parent))

    def has_negations_in(self, folder: Path) -> bool:
        """Return whether a negated pattern in a .tffarmignore starts with this folder's path."""
        return any(line.startswith(f"{folder}/") for line, _, _ in self._negations(folder.parent))

    def _negations(self, folder: Path) -> Iterator[tuple[str, Path, "Pattern"]]:
        """Yield each negated pattern that applies in a folder, as (absolute pattern, base folder, compiled pattern)."""
        for base, spec in self._rules(folder, ".tffarmignore"):
            for pattern in spec.patterns:
                if pattern.include is False:
                    yield f"{base}/{str(pattern.pattern).removeprefix('!').lstrip('/')}", base, pattern

    def _is_included_by_path(self, path: Path) -> bool:
        """Return whether a negated pattern includes this path although it is inside an ignored folder.

        The pattern must start with that folder's path: one such as `!*.json` does not reach into it.
        """
        ignored = path.parent
        while ignored.parent != self._top and not self._folder_status(ignored.parent).is_sent:
            ignored = ignored.parent
        return any(
            line.startswith(f"{ignored}/") and pattern.match_file(str(path.relative_to(base)))
            for line, base, pattern in self._negations(path.parent)
        )

    def _untracked_status(self, path: Path, *, is_folder: bool) -> Status:
        inherited = Status.VISIBLE if path.parent == self._top else self._folder_status(path.parent)
        if path.name == ".git" or inherited == Status.EXCLUDED:
            return Status.EXCLUDED
        is_excluded = _is_ignored_by(self._rules(path.parent, ".tffarmignore"), path, is_folder)
        if is_excluded:
            return Status.EXCLUDED
        if is_excluded is False and (inherited.is_sent or self._is_included_by_path(path)):
            return Status.INCLUDED
        if inherited == Status.GENERATED:
            return inherited
        is_ignored = inherited == Status.IGNORED or _is_ignored_by(
            self._rules(path.parent, ".gitignore"), path, is_folder
        )
        if is_ignored is not False and _is_generated(path, is_folder, bool(is_ignored)):
            return Status.GENERATED
        return Status.IGNORED if is_ignored else Status.VISIBLE

    def _read_rules(self, folder: Path, name: str) -> _Rules:
        """Return the rules that apply in a folder, outermost first, without patterns that ignore the top folder."""
        if folder != self._repository:
            above = self._rules(folder.parent, name)
        else:
            above = [(folder, _read_spec(file)) for file in (_exclude_files(folder) if name == ".gitignore" else [])]
        if folder == self._top:
            above = [(base, _without_patterns_ignoring(spec, base, folder)) for base, spec in above]
        return [*above, (folder, _read_spec(folder / name))] if os.path.isfile(folder / name) else above  # noqa: PTH113

    def _tracked_files(self, folder: Path) -> set[Path]:
        """Return the files that Git tracks below a folder, and their folders. Outside a repository there are none."""
        listing = _git(folder, "ls-files", "-z")
        self.git_failed |= listing is None and (self._repository / ".git").exists()
        tracked = {folder}
        for name in filter(None, (listing or "").split("\0")):
            path = folder / name
            while path not in tracked:
                tracked.add(path)
                path = path.parent
        return tracked

    def _find_repository(self, folder: Path) -> Path:
        """Return the nearest folder to run Git in: a submodule, a clone inside the sources, or the top folder."""
        return folder if folder == self._top or os.path.lexists(folder / ".git") else self._repository_of(folder.parent)


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKERS)


def _is_ignored_by(rules: _Rules, path: Path, is_folder: bool) -> bool | None:
    """Return whether the rules ignore a path, or None if no pattern matches it."""
    for folder, spec in reversed(rules):
        name = str(path)[len(str(folder)) :].lstrip("/")
        is_ignored = spec.check_file(f"{name}/" if is_folder else name).include
        if is_ignored is not None:
            return is_ignored
    return None


def _is_generated(path: Path, is_folder: bool, is_ignored: bool) -> bool:
    if not (is_folder or path.is_symlink()):
        # CMake refuses a cache that was made in another folder.
        return path.name == "CMakeCache.txt"
    # These are Bazel's convenience symlinks and Emacs's lock files.
    if not is_folder and path.name.startswith(("bazel-", ".#")):
        return True
    if path.name in _GENERATED_FOLDERS or (is_ignored and path.name in ("node_modules", "site-packages")):
        return True
    return is_environment(path)


def _read_spec(file: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", "surrogateescape").splitlines())
    except ValueError as error:
        raise InvalidInputError(f"{file} has a line that cannot be used: {error}") from error


def _without_patterns_ignoring(spec: "GitIgnoreSpec", base: Path, folder: Path) -> "GitIgnoreSpec":
    name = f"{folder.relative_to(base)}/"
    if folder == base:
        return spec
    return type(spec)([pattern for pattern in spec.patterns if not (pattern.include and pattern.match_file(name))])


def _exclude_files(repository: Path) -> list[Path]:
    """Return Git's other ignore files: the user's `core.excludesFile` and the repository's `info/exclude`."""
    if not (repository / ".git").exists():
        return []
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    own = _git(repository, "config", "--path", "core.excludesFile") or str(usual)
    local = _git(repository, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    return list(filter(os.path.isfile, (repository / name.rstrip("\n") for name in (own, local))))


def git_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def _git(folder: Path, *arguments: str) -> str | None:
    """Return the output of a Git command, or None if it fails or Git is not installed."""
    try:
        output = subprocess.check_output(
            # A repository's own configuration may name any program as its fsmonitor.
            ["git", "-c", "core.fsmonitor=", *arguments],
            cwd=folder,
            env=git_environment(),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(output)
