"""A recipe whose output changes must raise its kind's revision."""

import pytest

from tests.harness.fixed_builds import (
    QUICK,
    SLOW,
    Outputs,
    UnraisedRevisionError,
    fixed_farm,
    outputs_of,
    read_record,
    record,
    require_same_artifacts,
)
from tffarm.model.kinds import KINDS

HOW_TO_RECORD = "Record the new outputs with `.venv/bin/python -m tests.harness.fixed_builds`."


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    with fixed_farm(tmp_path_factory.mktemp("fixed")) as farm:
        yield farm


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_a_cache_key_gives_the_artifacts_that_it_always_gave(fixed, name):
    recorded, found = read_record().get(name), outputs_of(fixed, name)
    require_same_artifacts(name, recorded, found)
    assert found == recorded, f"A revision, a pin or a plan has changed, and with it the cache key. {HOW_TO_RECORD}"


def test_every_kind_with_artifacts_is_recorded_at_its_present_revision():
    recorded = {(outputs.kind, outputs.revision) for outputs in read_record().values()}
    with_artifacts = (kind for kind in KINDS.values() if kind.name not in ("warm", "compile-commands"))
    assert recorded == {(kind.name, kind.revision) for kind in with_artifacts}, HOW_TO_RECORD


def test_other_artifacts_are_recorded_only_under_another_key(tmp_path):
    path, first = tmp_path / "record.json", Outputs(kind="op", revision=1, key="a", artifacts={"op.so": "old"})
    record("op", first, path)
    with pytest.raises(UnraisedRevisionError, match=r"another op\.so .* Raise the revision of 'op'"):
        record("op", first.model_copy(update={"artifacts": {"op.so": "new"}}), path)
    assert read_record(path) == {"op": first}

    raised = Outputs(kind="op", revision=2, key="b", artifacts={"op.so": "new"})
    record("op", raised, path)
    assert read_record(path) == {"op": raised}
