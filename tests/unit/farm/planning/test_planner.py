"""Choosing a request's kind, and reading a queued plan back."""

import pytest

from tests.harness.catalogs import MemoryCatalog, MemoryIndex, plan_of, planned
from tffarm.errors import InvalidInputError, OtherVersionError
from tffarm.farm.planning.planner import read_plan

OP = {"op.cc": ""}
WORKSPACE = {"BUILD": ""}
REQUESTS = {
    "op": (OP, {}),
    "libtensorflow": (None, {}),
    "bazel": (WORKSPACE, {"kind": "bazel"}),
    "from-source": (None, {"from_source": {}}),
    "warm": (None, {"kind": "warm"}),
}


@pytest.mark.parametrize(
    ("files", "fields", "kind"),
    [
        *((files, fields, kind) for kind, (files, fields) in REQUESTS.items()),
        ({"fix.patch": ""}, {"from_source": {}}, "from-source"),
        (None, {"kind": "libtensorflow", "from_source": {}}, "from-source"),
    ],
)
def test_a_request_gets_its_kind(files, fields, kind):
    assert plan_of(files, **fields).job.kind == kind


@pytest.mark.parametrize(
    ("files", "fields", "reason"),
    [
        (None, {"kind": "op"}, "An op needs `sources`"),
        (None, {"kind": "bazel"}, "A Bazel build needs `sources`"),
        (OP, {"outputs": ["archive"]}, r"`outputs` does not apply .* kind op\. That is the kind of a request with s"),
        (OP, {"targets": ["//:a"]}, 'kind op. For a Bazel workspace, set `kind` to "bazel"'),
        (OP, {"kind": "op", "from_source": {}}, r"`from_source` does not apply to a build of kind op\.$"),
        (OP, {"kind": "libtensorflow"}, "`sources` does not apply"),
        (OP, {"kind": "warm"}, "`sources` does not apply"),
        (None, {"against_build": "b1"}, "kind libtensorflow. That is the kind of a request without sources"),
        (None, {"from_source": {}, "against_build": "b1"}, r"does not apply to a build of kind libtensorflow\.$"),
        (None, {"cuda": "auto", "gpu_architectures": ["sm_80"]}, "`gpu_architectures` does not apply"),
        (OP, {"gpu_architectures": ["sm_80"]}, "`gpu_architectures` needs `cuda`"),
        (OP, {"cuda": "auto", "platform": "macos-arm64"}, "no CUDA build for macos-arm64"),
    ],
)
def test_a_request_that_contradicts_its_kind_is_refused(files, fields, reason):
    with pytest.raises(InvalidInputError, match=reason):
        plan_of(files, **fields)


@pytest.mark.parametrize(("files", "fields"), REQUESTS.values(), ids=REQUESTS)
def test_every_kind_warns_of_a_yanked_release(files, fields):
    (warning,) = planned(files, MemoryCatalog(MemoryIndex(yanked="It is\nbroken")), **fields).warnings
    assert (warning.code, "'It is broken'" in warning.message) == ("release-yanked", True)


@pytest.mark.parametrize(("files", "fields"), REQUESTS.values(), ids=REQUESTS)
def test_a_stored_plan_reads_back_as_it_was(files, fields):
    plan = plan_of(files, **fields)
    assert read_plan(plan.model_dump(mode="json")) == plan


@pytest.mark.parametrize("name", ["revision", "checker"])
def test_a_worker_takes_an_older_revision_and_refuses_a_newer_one(name):
    stored = plan_of(OP).model_dump(mode="json")
    assert getattr(read_plan(stored | {name: stored[name] - 1}), name) == stored[name] - 1
    with pytest.raises(OtherVersionError):
        read_plan(stored | {name: stored[name] + 1})


@pytest.mark.parametrize(
    "change",
    [
        {"job": {"kind": "of-the-future"}},
        {"job": {"kind": "op", "libraries": [], "sanitizer": "address"}},
        {"python": "3.11"},
        {"toolchain": {"cpu/clang": "another pin"}},
        {"cuda": {"version": "99.0", "compiler": "nvcc", "image": None}},
    ],
)
def test_a_worker_refuses_a_plan_with_anything_that_it_does_not_know(change):
    with pytest.raises(OtherVersionError):
        read_plan(plan_of(OP).model_dump(mode="json") | change)
