"""Stages: the builds that another goes on from, such as the libraries that it tests or packs.

A stage is built without the project's test files, so its key does not depend on them. It is stored before they run.
Where a build system could look for those files, they are stubs, and a build that uses one is made again with them.
"""

import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from tffarm.farm.db.database import Database
from tffarm.farm.db.stages import find_stage, keep_sources, record_stage
from tffarm.farm.storage.blobs import LostBlobError
from tffarm.model.plan import Plan
from tffarm.results import Artifact, Build, FailureKind
from tffarm.sources.tree import SourceTree
from tffarm_worker.context.build import BuildContext, OutputFile, WithheldFileNeededError
from tffarm_worker.recipes import make_outputs
from tffarm_worker.service.outputs import store_outputs
from tffarm_worker.verify.recheck import fetch_files


class Stages:
    """Finds or makes the stages of one build."""

    def __init__(self, database: Database, build_id: str) -> None:
        self._database = database
        self._build_id = build_id

    def outputs_of(self, context: BuildContext, plan: Plan) -> list[OutputFile]:
        """Return the outputs of a plan, for the sources of the context's own."""
        job = plan.job.as_stage()
        whole = plan.model_copy(update={"job": job, "sources": context.plan.sources})
        with context.sources() as tree:
            # An empty file gets no stub, since a script can tell that it is empty without reading it.
            withheld = frozenset(path for path in job.test_files(tree) if tree.size_of(path) or not job.test_file_stub)
            # A package's libraries are a stage of its own stage, which has only stubs to give them.
            if context.stubs - withheld:
                raise WithheldFileNeededError
            _withhold(tree, withheld, job.test_file_stub)
            without_tests = whole.model_copy(update={"sources": tree.digest()})
            for candidate in [without_tests] if context.stubs else [without_tests, whole]:
                if build := find_stage(self._database, self._build_id, candidate):
                    with suppress(LostBlobError):
                        return _fetch(context, build)
            if withheld:
                keep_sources(self._database, self._build_id, context.blobs.put(tree.tar_chunks()))
        warnings = list(context.journal.warnings)
        try:
            return self._make(replace(context, stubs=withheld if job.test_file_stub else frozenset()), without_tests)
        except WithheldFileNeededError:
            if context.stubs:
                raise
        context.journal.warnings = warnings
        context.journal.progress("The build may depend on its test files, so it runs again with them.")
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


def _withhold(tree: SourceTree, paths: Iterable[str], stub: bytes | None) -> None:
    for path in paths:
        tree.remove(path)
        if stub:
            tree.add_file(path, io.BytesIO(stub), len(stub))
