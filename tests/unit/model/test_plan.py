"""What changes the cache key, and what does not."""

from dataclasses import replace

import pytest

from tests.harness.catalogs import MemoryCatalog, MemoryIndex, finished_build, plan_of, planned
from tffarm.linkcheck import report
from tffarm.model.kinds import KINDS
from tffarm.targets.packages import PackageSet, pinned_sets

OP = {"op.cc": "int a;"}
RESULT = MemoryCatalog(builds=[finished_build()]).result("b1")


def library(**fields):
    return {"libraries": [{"name": "op", "srcs": ["op.cc"], **fields}]}


def keys():
    return {
        "op": plan_of(OP).key,
        "libtensorflow": plan_of().key,
        "bazel": plan_of({"BUILD": ""}, kind="bazel").key,
        "from-source": plan_of(from_source={}).key,
    }


@pytest.mark.parametrize(
    ("files", "fields"),
    [
        ({"op.cc": "int b;"}, {}),
        (OP | {"op.h": ""}, {}),
        (OP, {"tensorflow": "2.19.0"}),
        (OP, {"distribution": "tensorflow"}),
        (OP, {"platform": "linux-aarch64"}),
        (OP, {"cuda": "auto"}),
        (OP, {"packages": ["zlib"]}),
        (OP, library(defines=["A"])),
        (OP, library(cxx_flags=["-O3"])),
        (OP, library(packages=["zlib"])),
    ],
)
def test_whatever_can_alter_an_op_changes_its_key(files, fields):
    assert plan_of(files, **fields).key not in (plan_of(OP).key, plan_of(OP, **library()).key)


@pytest.mark.parametrize("fields", [{"tensorflow": "2.19"}, {"kind": "op", "cuda": "cpu"}, {"packages": []}])
def test_another_spelling_of_a_request_keeps_its_key(fields):
    assert plan_of(OP, **fields).key == plan_of(OP).key


def test_the_order_of_outputs_is_no_part_of_the_key():
    assert plan_of(outputs=["archive", "framework", "archive"]).key == plan_of().key


@pytest.mark.parametrize(
    ("catalog", "fields"),
    [(None, library(nvcc_flags=["-L/nowhere"])), (MemoryCatalog(MemoryIndex(yanked="")), library())],
)
def test_a_warning_is_no_part_of_the_key(catalog, fields):
    warned = planned(OP, catalog, **fields)
    assert warned.warnings
    assert warned.plan.key == plan_of(OP, **library()).key


@pytest.mark.parametrize("raised", ["op", "libtensorflow", "bazel", "from-source"])
def test_a_kinds_revision_changes_its_own_keys_and_no_others(monkeypatch, raised):
    before = keys()
    monkeypatch.setitem(KINDS, raised, replace(KINDS[raised], revision=KINDS[raised].revision + 1))
    assert [kind for kind, key in keys().items() if key != before[kind]] == [raised]


def test_a_newer_checker_is_in_the_plan_but_changes_no_key(monkeypatch):
    before = keys()
    monkeypatch.setattr(report, "REVISION", 99)
    assert (plan_of(OP).checker, keys()) == (99, before)


def test_a_new_pin_of_the_compiler_changes_every_key(monkeypatch):
    before, clang = keys(), PackageSet(name="cpu/clang", packages=("newer",))
    monkeypatch.setitem(pinned_sets("cpu"), "clang", clang)
    assert not keys().items() & before.items()


def test_another_source_archive_changes_a_source_builds_key():
    assert plan_of(None, MemoryCatalog(source="moved tag"), from_source={}).key != plan_of(from_source={}).key


def test_warming_is_never_a_hit():
    assert plan_of(kind="warm").key != plan_of(kind="warm").key


def test_a_recheck_has_the_builds_key_keeps_its_artifacts_and_leaves_the_source_queue():
    plan = plan_of(from_source={})
    recheck = plan.with_recheck(RESULT)
    assert (recheck.key, recheck.inputs) == (plan.key, [RESULT.artifacts[0].sha256])
    assert (recheck.queue, recheck.with_recheck(None)) == ("tffarm.linux-x86_64", plan)
