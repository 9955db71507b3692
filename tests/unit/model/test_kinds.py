"""A kind is one row, one planner module and one recipe."""

import ast
from pathlib import Path

import pytest

from tffarm.farm.planning.planner import PLANNERS
from tffarm.model.kinds import KINDS
from tffarm.model.request import BuildRequest
from tffarm_worker import recipes

RECIPE_FILES = sorted(set(Path(recipes.__file__).parent.glob("*.py")) - {Path(recipes.__file__)})


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_row_has_a_planner_and_a_recipe_for_the_same_job(kind):
    planner = PLANNERS[kind.name]
    assert planner.JOB.model_fields["kind"].default == kind.name
    assert recipes.RECIPES[kind.name].build.__annotations__["job"] is planner.JOB
    assert hasattr(planner, "plan") == bool(kind.requested_as)
    assert set(kind.fields) <= BuildRequest.model_fields.keys()
    assert kind.implied_by in (None, *kind.fields)


def test_every_recipe_has_a_row():
    assert [path.stem for path in RECIPE_FILES] == sorted(kind.module for kind in KINDS.values())


@pytest.mark.parametrize("path", RECIPE_FILES, ids=lambda path: path.stem)
def test_a_recipe_imports_no_other(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert [name for name in imported if name.startswith(recipes.__name__)] == []


def test_the_requests_schema_lists_the_kinds_that_can_be_asked_for():
    listed, _ = BuildRequest.model_json_schema()["properties"]["kind"]["anyOf"]
    assert set(listed["enum"]) == {kind.requested_as for kind in KINDS.values()} - {None} >= {"op", "bazel"}
