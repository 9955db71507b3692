"""Writing a tree's shims into the tools folder, and putting them on the driver's include path."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tffarm.sources.tree import SourceTree
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.toolchain.cuda import cub_folder
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.llvm import prepare_llvm_headers
from tffarm_worker.toolchain.shims.choice import Choice, choose_shims


class Shims:
    """What one build's sources need and its release lacks."""

    def __init__(self, tools: BuildTools, toolchain: DriverConfig, release: UnpackedRelease, tree: SourceTree) -> None:
        self._journal = tools.journal
        self._choice = choose_shims(tree, release, has_cuda=toolchain.cuda is not None)
        self.toolchain = _with_shims(tools, toolchain, self._choice)
        """The toolchain that finds them."""

    def note(self, compiled: Iterable[str] | None = None) -> None:
        """Say what was supplied to the files that were compiled or, if those are not known, to any of the tree's."""
        if note := self._choice.note(compiled):
            self._journal.warn(note)


def _with_shims(tools: BuildTools, toolchain: DriverConfig, choice: Choice) -> DriverConfig:
    fallbacks = list(toolchain.fallback_include_dirs)
    if choice.needs_llvm:
        fallbacks += [folder for folder in prepare_llvm_headers(tools) if folder not in fallbacks]
    if choice.forwarded or choice.cub_folders:
        # Unlike a link, a forwarding header also goes through the NDEBUG wrappers and the changed headers.
        texts = {old: f"#include <{new}>\n" for old, new in choice.forwarded.items()}
        links = dict.fromkeys(choice.cub_folders, cub_folder(toolchain.cuda)) if toolchain.cuda else {}
        fallbacks.append(_prepare_folder(tools, texts, links))
    if choice.changed:
        folder = _prepare_folder(tools, choice.changed, {})
        toolchain = replace(
            toolchain,
            tensorflow_include_dirs=[folder, *toolchain.tensorflow_include_dirs],
            path_flags=[*toolchain.path_flags, f"-ffile-prefix-map={folder}/="],
        )
    return replace(toolchain, fallback_include_dirs=fallbacks)


def _prepare_folder(tools: BuildTools, texts: dict[str, str], links: dict[str, str]) -> str:
    """Return a folder named by its content, which is thereby in the key of each object and precompiled header."""

    def make(folder: Path) -> None:
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "latin-1")
        for name, target in links.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(target)

    digest = hashlib.sha256(repr((sorted(texts.items()), sorted(links.items()))).encode()).hexdigest()
    return str(tools.path(tools.folder.ensure(f"shims/{digest[:24]}", make, tools.journal.progress, evictable=True)))
