"""Which files of a folder Git ignores, and which a .tffarmignore excludes or asks for."""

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
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# Git sets these for a hook, and they would point every repository at the hook's own.
_OF_ONE_REPOSITORY = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")

_Rules = list[tuple[Path, "GitIgnoreSpec"]]


class Status(Enum):
    VISIBLE = auto()
    ASKED_FOR = auto()
    """By a line with `!` in a .tffarmignore."""
    IGNORED = auto()
    """By Git, which does not track it."""
    CLUTTER = auto()
    """A virtual environment or the like, which is not even searched."""
    EXCLUDED = auto()
    """By a .tffarmignore, and so on purpose."""

    @property
    def is_sent(self) -> bool:
        return self in (Status.VISIBLE, Status.ASKED_FOR)


class Ignores:
    """A .tffarmignore has the last word, then what Git tracks, then .gitignore."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._repository = next((above for above in (top, *top.parents) if (above / ".git").exists()), top)
        self._rules = cache(self._read_rules)
        self._tracked = cache(self._tracked_files)
        self._repository_of = cache(self._find_repository)
        self._folder_status = cache(lambda folder: self._untracked_status(folder, is_folder=True))
        self.git_failed = False
        """Whether there is a repository that Git did not list, being absent or refusing it."""

    def status(self, path: Path, *, is_folder: bool = False) -> Status:
        """The status of a path below the top. A folder that is not sent may hold files that are."""
        status = self._folder_status(path) if is_folder else self._untracked_status(path, is_folder=False)
        if status in (Status.IGNORED, Status.CLUTTER) and self.is_tracked(path):
            return Status.VISIBLE
        return status

    def is_tracked(self, path: Path) -> bool:
        """Whether Git tracks this file or submodule, or anything in this folder."""
        return path in self._tracked(self._repository_of(path.parent))

    def has_exceptions_in(self, folder: Path) -> bool:
        """Whether a line with `!` in a .tffarmignore spells out this folder's path."""
        return any(line.startswith(f"{folder}/") for line, _, _ in self._exceptions(folder.parent))

    def _exceptions(self, folder: Path) -> Iterator[tuple[str, Path, "Pattern"]]:
        """Each line with `!` that holds in a folder: as an absolute path, with its own folder, and compiled."""
        for base, spec in self._rules(folder, ".tffarmignore"):
            for pattern in spec.patterns:
                if pattern.include is False:
                    yield f"{base}/{str(pattern.pattern).removeprefix('!').lstrip('/')}", base, pattern

    def _is_spelled_out(self, path: Path) -> bool:
        """A line such as `!*.json` does not reach into an ignored folder. One that starts with its path does."""
        ignored = path.parent
        while ignored.parent != self._top and not self._folder_status(ignored.parent).is_sent:
            ignored = ignored.parent
        return any(
            line.startswith(f"{ignored}/") and pattern.match_file(str(path.relative_to(base)))
            for line, base, pattern in self._exceptions(path.parent)
        )

    def _untracked_status(self, path: Path, *, is_folder: bool) -> Status:
        inherited = Status.VISIBLE if path.parent == self._top else self._folder_status(path.parent)
        if path.name == ".git" or inherited == Status.EXCLUDED:
            return Status.EXCLUDED
        is_excluded = _verdict(self._rules(path.parent, ".tffarmignore"), path, is_folder)
        if is_excluded:
            return Status.EXCLUDED
        if is_excluded is False and (inherited.is_sent or self._is_spelled_out(path)):
            return Status.ASKED_FOR
        if inherited == Status.CLUTTER:
            return inherited
        is_ignored = inherited == Status.IGNORED or _verdict(self._rules(path.parent, ".gitignore"), path, is_folder)
        if is_ignored is not False and _is_clutter(path, is_folder, bool(is_ignored)):
            return Status.CLUTTER
        return Status.IGNORED if is_ignored else Status.VISIBLE

    def _read_rules(self, folder: Path, name: str) -> _Rules:
        """The rules that hold in a folder, outermost first. A line that ignores the top itself does not hold."""
        if folder != self._repository:
            above = self._rules(folder.parent, name)
        else:
            above = [(folder, _read_spec(file)) for file in (_exclude_files(folder) if name == ".gitignore" else [])]
        if folder == self._top:
            above = [(base, _without_lines_on(spec, base, folder)) for base, spec in above]
        return [*above, (folder, _read_spec(folder / name))] if os.path.isfile(folder / name) else above  # noqa: PTH113

    def _tracked_files(self, folder: Path) -> set[Path]:
        """The files that Git tracks below a folder, with their folders. Outside a repository there are none."""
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
        """The nearest folder to ask Git in: a submodule, a clone inside the sources, or their top."""
        return folder if folder == self._top or os.path.lexists(folder / ".git") else self._repository_of(folder.parent)


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)


def _verdict(rules: _Rules, path: Path, is_folder: bool) -> bool | None:
    """Whether the rules ignore a path, or None where they say nothing of it."""
    for folder, spec in reversed(rules):
        name = str(path)[len(str(folder)) :].lstrip("/")
        verdict = spec.check_file(f"{name}/" if is_folder else name).include
        if verdict is not None:
            return verdict
    return None


def _is_clutter(path: Path, is_folder: bool, is_ignored: bool) -> bool:
    if not (is_folder or path.is_symlink()):
        return False
    # Bazel's links to its outputs, and the locks of Emacs.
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


def _without_lines_on(spec: "GitIgnoreSpec", base: Path, folder: Path) -> "GitIgnoreSpec":
    name = f"{folder.relative_to(base)}/"
    if folder == base:
        return spec
    return type(spec)([pattern for pattern in spec.patterns if not (pattern.include and pattern.match_file(name))])


def _exclude_files(repository: Path) -> list[Path]:
    """The user's own list of what Git ignores, and the repository's unversioned one."""
    if not (repository / ".git").exists():
        return []
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    own = _git(repository, "config", "--path", "core.excludesFile") or str(usual)
    local = _git(repository, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    return list(filter(os.path.isfile, (repository / name.rstrip("\n") for name in (own, local))))


def _git(folder: Path, *arguments: str) -> str | None:
    """What a Git command prints, or None if it fails or there is no Git."""
    try:
        output = subprocess.check_output(
            # A repository's own configuration may name any program as its fsmonitor.
            ["git", "-c", "core.fsmonitor=", *arguments],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(output)
