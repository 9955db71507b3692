"""The recipes: one module for each kind of build, named after it. Code that two of them share lives elsewhere."""

from importlib import import_module
from typing import Protocol, cast

from tffarm.model.kinds import KINDS
from tffarm.model.plan import Job
from tffarm_worker.context.build import BuildContext, OutputFile


class Recipe(Protocol):
    """What the module of a kind defines."""

    def build(self, context: BuildContext, job: Job) -> list[OutputFile]:
        """Make the artifacts and check them, or raise BuildFailedError."""


RECIPES = {name: cast(Recipe, import_module(f"{__name__}.{kind.module}")) for name, kind in KINDS.items()}


def make_outputs(context: BuildContext) -> list[OutputFile]:
    """Run the recipe of the context's plan."""
    plan, journal = context.plan, context.journal
    if plan.tensorflow:
        journal.note_input(plan.tensorflow.filename, plan.tensorflow.sha256)
    if plan.sources:
        journal.note_input("sources", plan.sources)
    if plan.cuda and plan.cuda.image:
        journal.note_input("image", plan.cuda.image.removeprefix("sha256:"))
    return RECIPES[plan.job.kind].build(context, plan.job)
