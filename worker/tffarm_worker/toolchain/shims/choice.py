"""Choosing the shims for one source tree and one release.

A shim is chosen only if the release lacks it, the sources use it, and they do not look after it themselves. So sources
that need none are compiled with the release's headers alone.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from packaging.version import Version

from tffarm.linkcheck.report import Finding
from tffarm.sources.tree import SourceTree
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.toolchain.driver.config import GOOGLE_CUDA
from tffarm_worker.toolchain.shims.conditions import Facts
from tffarm_worker.toolchain.shims.table import Shim, load_table
from tffarm_worker.toolchain.shims.usage import INCLUDE, Mentions, Usage, Use

_MAX_LISTED = 30


@dataclass(frozen=True)
class _Spelling:
    old: str
    new: str
    uses: Sequence[Use]


@dataclass(kw_only=True)
class Choice:
    """The headers to supply. They hold nothing but the table's text and the release's, so any build may read them."""

    tensorflow: str
    usage: Usage
    changed: dict[str, str] = field(default_factory=dict)
    """The texts of the headers that stand in for the release's own, by name."""
    forwarded: dict[str, str] = field(default_factory=dict)
    """The present path of each header that the sources include by another."""
    cub_folders: set[str] = field(default_factory=set)
    needs_llvm: bool = False
    spellings: list[_Spelling] = field(default_factory=list)

    def note(self, compiled: Iterable[str] | None = None) -> Finding | None:
        """Return the note on what these files and their headers use, or by default on what any file does."""
        reached = None if compiled is None else self.usage.reached_from(compiled)
        used = [
            (spelling, min(uses))
            for spelling in self.spellings
            if (uses := [use for use in spelling.uses if reached is None or use.path in reached])
        ]
        if not used:
            return None
        listed = used[:_MAX_LISTED]
        more = f", and {len(used) - len(listed)} more" if used[_MAX_LISTED:] else ""
        return Finding(
            code="compatibility-supplied",
            severity="note",
            message=f"The farm supplied what the sources use and TensorFlow {self.tensorflow} lacks: "
            f"{', '.join(f'{spelling.old} ({use})' for spelling, use in listed)}{more}.",
            fix="Nothing needs to change. To build without the farm, replace "
            f"{'; '.join(f'{spelling.old} with {spelling.new}' for spelling, _ in listed)}.",
        )


def choose_shims(tree: SourceTree, release: UnpackedRelease, *, has_cuda: bool) -> Choice:
    version = Version(release.version)
    macros = {
        "TF_MAJOR_VERSION": version.major,
        "TF_MINOR_VERSION": version.minor,
        "TF_PATCH_VERSION": version.micro,
        GOOGLE_CUDA: 1 if has_cuda else None,
    }
    usage = Usage(tree, Facts(macros, lambda header: _has(release.include_dir, header)))
    choice = Choice(tensorflow=release.version, usage=usage)
    _choose_headers(choice, release.include_dir, has_cuda)
    _choose_names(choice, release.include_dir, version)
    included = [choice.forwarded.get(header, header) for header in usage.includers]
    choice.needs_llvm = any(not usage.has_header(header) for header in _missing_llvm(release.include_dir, included))
    return choice


def _choose_headers(choice: Choice, include_dir: Path, has_cuda: bool) -> None:
    table, cuda, usage = load_table(), load_table().cuda, choice.usage
    for header in sorted(usage.includers):
        folder, _, name = header.rpartition("/")
        moved = next((path for path in table.other_paths(header) if _has(include_dir, path)), None)
        cub = next((path for path in cuda.cub_folders if has_cuda and header.startswith(path)), None)
        if has_cuda and f"{folder}/" in cuda.library_folders and name in cuda.library_headers:
            moved = name
        if not (moved or cub) or _has(include_dir, header) or not usage.expects_header(header):
            continue
        if moved:
            choice.forwarded[header] = moved
        elif cub:
            moved = f"cub/{header.removeprefix(cub)}"
            choice.cub_folders.add(cub)
        choice.spellings.append(_Spelling(header, str(moved), usage.inclusions(header)))


def _choose_names(choice: Choice, include_dir: Path, version: Version) -> None:
    names, applied = set(), set()
    for shim in load_table().shims:
        use = shim.spelled(shim.use)
        mentions = choice.usage.mentions(shim.name, use)
        if shim.name in names or not mentions.match(use):
            continue
        texts = {name: _read(include_dir / name) for name in shim.headers if _has(include_dir, name)}
        headers = shim.changes(texts)
        if not headers or _has_sign(mentions, shim, shim.yields_to):
            continue
        names.add(shim.name)
        for header in headers:
            # Names may share one change.
            change = (header, shim.spelled(shim.text), str(shim.replacements))
            if change not in applied:
                applied.add(change)
                choice.changed[header] = shim.apply(choice.changed.get(header, texts[header]))
        choice.changed |= {name: _with_version(text, version) for name, text in shim.supplies.items()}
        # Only the compiler could tell a call of the project's own member from one of TensorFlow's.
        if shim.yields_to or not _has_sign(mentions, shim, ("declared", "defined")):
            choice.spellings.append(_Spelling(shim.spelled(shim.old), shim.spelled(shim.new), mentions.uses(use)))


def _has_sign(mentions: Mentions, shim: Shim, signs: Iterable[str]) -> bool:
    return any(mentions.match(shim.spelled(load_table().signs.get(sign, sign))) for sign in signs)


def _with_version(text: str, version: Version) -> str:
    suffix = version.public.removeprefix(version.base_version).lstrip(".")
    parts = {"major": version.major, "minor": version.minor, "patch": version.micro, "suffix": suffix and f"-{suffix}"}
    return re.sub(r"@(\w+)@", lambda match: str(parts[match[1]]), text)


def _missing_llvm(include_dir: Path, headers: Collection[str]) -> set[str]:
    """Return the headers of LLVM that the release lacks, and that these reach through its own in any branch."""
    seen = set(headers)
    pending, missing = list(seen), set()
    while pending:
        for header in _included_by(include_dir, pending.pop()):
            if header.startswith("llvm/") and not _has(include_dir, header):
                missing.add(header)
            elif header not in seen:
                seen.add(header)
                pending.append(header)
    return missing


@lru_cache(20_000)
def _included_by(include_dir: Path, header: str) -> tuple[str, ...]:
    # No other project in the wheel includes LLVM.
    is_tensorflows = header.startswith(("tensorflow/", "xla/", "tsl/")) and _has(include_dir, header)
    return tuple(INCLUDE.findall(_read(include_dir / header))) if is_tensorflows else ()


def _has(include_dir: Path, header: str) -> bool:
    is_plain = re.fullmatch(r"[\w./+-]{1,250}", header, re.ASCII) and {"", ".", ".."}.isdisjoint(header.split("/"))
    return bool(is_plain) and (include_dir / header).is_file()


def _read(header: Path) -> str:
    return header.read_text("latin-1")
