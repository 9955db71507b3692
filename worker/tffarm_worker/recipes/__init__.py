"""The recipes: one module for each kind of build, named after it. Code that two of them share lives elsewhere.

A recipe defines `build(context, job)`, which makes and checks the artifacts and returns them.

When a newer link checker meets a stored result, its artifacts are checked again as binaries built against the plan's
TensorFlow. A recipe whose artifacts are something else also defines `recheck(context, result, folder)`, which is given
them in a folder and returns their new reports by name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from tffarm.farm.planning.bazel import BazelJob
from tffarm.farm.planning.package import PackageJob
from tffarm.farm.planning.planner import read_plan
from tffarm.farm.storage.blobs import LostBlobError
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.kinds import KINDS, Kind
from tffarm.model.plan import Job, ProjectTestPlan, StoredResult
from tffarm.results import FailureKind
from tffarm_worker.context.build import BuildContext, OutputFile, RebuildNeededError
from tffarm_worker.context.uploads import require_sandbox_if_needed
from tffarm_worker.project.bazel_tests import run_bazel_tests
from tffarm_worker.project.tests import run_tests, with_test
from tffarm_worker.verify.recheck import fetch_files, recheck_binaries


@dataclass(frozen=True)
class Recipe:
    """The functions of one kind's module."""

    build: Callable[[BuildContext, Job], list[OutputFile]]
    recheck: Callable[[BuildContext, StoredResult, Path], Mapping[str, LinkCheck]]


def _load(kind: Kind) -> Recipe:
    module = import_module(f"{__name__}.{kind.module}")
    return Recipe(module.build, getattr(module, "recheck", recheck_binaries))


RECIPES = {name: _load(kind) for name, kind in KINDS.items()}


def make_outputs(context: BuildContext) -> list[OutputFile]:
    """Build the context's plan by the recipe of its kind and test it, or check the result that the plan names again."""
    plan, recipe = context.plan, RECIPES[context.plan.job.kind]
    if plan.recheck:
        return _recheck(context, recipe, plan.recheck)
    require_sandbox_if_needed(plan, context.sandboxes)
    if plan.test:
        untested = context.stage(context, plan.model_copy(update={"test": None}))
        _note_inputs(context)
        return _test(context, plan.test, untested)
    _note_inputs(context)
    return recipe.build(context, plan.job)


def _test(context: BuildContext, test: ProjectTestPlan, outputs: list[OutputFile]) -> list[OutputFile]:
    """Run the tests that a Bazel workspace names, and then the `test_command`."""
    job = context.plan.job
    libraries = read_plan(job.bazel_plan) if isinstance(job, PackageJob) and job.bazel_plan else context.plan
    if not (isinstance(libraries.job, BazelJob) and libraries.job.tests):
        return run_tests(context, test, outputs)
    built = outputs if libraries is context.plan else context.stage(context, libraries)
    passed = run_bazel_tests(context, libraries.job, test, built)
    if test.command:
        run_tests(context, test, outputs)
        passed = passed.model_copy(update={"command": f"{passed.command} && {test.command}"})
    return with_test(outputs, passed)


def _note_inputs(context: BuildContext) -> None:
    plan, journal, image = context.plan, context.journal, context.sandboxes.default_spec.image
    if plan.tensorflow:
        journal.note_input(str(plan.tensorflow), plan.tensorflow.sha256)
    if plan.sources:
        journal.note_input("sources", plan.sources)
    if image:
        journal.note_input("image", image.removeprefix("sha256:"))
    for name, digest in context.sandboxes.image_digests.items():
        journal.note_input(name, digest)


def _recheck(context: BuildContext, recipe: Recipe, result: StoredResult) -> list[OutputFile]:
    journal, folder = context.journal, context.scratch / "stored"
    journal.progress(f"Build {result.build_id} has made the artifacts. A newer link checker now checks them again.")
    with journal.step("fetch the artifacts", FailureKind.INFRASTRUCTURE):
        try:
            fetch_files(context.blobs, result.artifacts, folder)
        except LostBlobError as error:
            raise RebuildNeededError(context.plan, "The stored artifacts are lost.") from error
    journal.adopt(result.inputs, result.warnings)
    reports = recipe.recheck(context, result, folder)
    return [OutputFile(artifact.name, folder / artifact.name, reports[artifact.name]) for artifact in result.artifacts]
