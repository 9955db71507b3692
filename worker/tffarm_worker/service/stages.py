"""Stages: the builds that another goes on from, such as the libraries that it tests or packs.

A stage is built without the project's test files, so its key does not depend on them. It is stored before they run.
"""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from tffarm.farm.db.database import Database
from tffarm.farm.db.stages import find_stage, record_stage
from tffarm.farm.storage.blobs import LostBlobError
from tffarm.model.plan import Plan
from tffarm.results import Artifact, Build, FailureKind
from tffarm.sources.tree import SourceTree
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.recipes import make_outputs
from tffarm_worker.service.outputs import store_outputs
from tffarm_worker.verify.recheck import fetch_files

_FOR_WANT_OF_A_FILE = (FailureKind.COMPILE, FailureKind.LINK)


class Stages:
    """Finds or makes the stages of one build."""

    def __init__(self, database: Database, build_id: str) -> None:
        self._database = database
        self._build_id = build_id

    def outputs_of(self, context: BuildContext, plan: Plan) -> list[OutputFile]:
        """Return the outputs of a plan, for the sources of the context's own."""
        whole = plan.model_copy(update={"job": plan.job.as_stage(), "sources": context.plan.sources})
        with context.sources() as tree:
            withheld = whole.job.test_files(tree)
            for path in withheld:
                tree.remove(path)
            without_tests = whole.model_copy(update={"sources": tree.digest()})
            for candidate in (without_tests, whole):
                if build := find_stage(self._database, candidate):
                    with suppress(LostBlobError):
                        return _fetch(context, build)
            if not withheld:
                return self._make(context, whole)
            context.blobs.put(tree.tar_chunks())
            names = _names_gone(tree, withheld)
        try:
            return self._make(context, without_tests)
        except BuildFailedError as error:
            missed = names.intersection(word.rstrip(".") for word in re.findall(r"[\w.-]+", str(error)))
            if not missed or error.failure.kind not in _FOR_WANT_OF_A_FILE:
                raise
        context.journal.progress(f"The build seems to need {min(missed)}, so it runs again with the test files.")
        return self._make(context, whole)

    def _make(self, context: BuildContext, plan: Plan) -> list[OutputFile]:
        context = replace(context, plan=plan, scratch=Path(mkdtemp(dir=context.scratch)))
        with context.journal.stage() as report:
            outputs = make_outputs(context)
            stored = store_outputs(context, outputs)
            stage_id = record_stage(self._database, self._build_id, plan, report(), stored)
        if stage_id:
            context.journal.progress(f"Stored as build {stage_id}.")
        return outputs


def _fetch(context: BuildContext, build: Build) -> list[OutputFile]:
    journal, folder = context.journal, Path(mkdtemp(dir=context.scratch))
    files = [*build.artifacts, *build.attachments]
    with journal.step("reuse", FailureKind.INFRASTRUCTURE):
        fetch_files(context.blobs, files, folder)
        journal.progress(f"Build {build.id} has made the {'wheel' if build.kind == 'package' else 'libraries'}.")
    journal.adopt(build.provenance.inputs, build.warnings)
    return [
        OutputFile(file.name, folder / file.name, file.link_check if isinstance(file, Artifact) else None)
        for file in files
    ]


def _names_gone(tree: SourceTree, withheld: Sequence[str]) -> set[str]:
    """Return the names of the files that were taken out of the tree, and of the folders that went with them."""
    folders = {folder for path in withheld if not tree.has_folder(folder := posixpath.dirname(path))}
    return set(map(posixpath.basename, [*withheld, *folders]))
