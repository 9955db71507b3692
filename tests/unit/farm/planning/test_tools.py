"""Planning for gcc, .proto files and assembly."""

import pytest

from tests.harness.catalogs import plan_of, planned
from tffarm.errors import InvalidInputError
from tffarm.farm.planning.planner import read_plan
from tffarm.targets.packages import pinned

OP = {"op.cc": ""}


def library(*srcs, **fields):
    return {"libraries": [{"name": "op", "srcs": list(srcs or OP), **fields}]}


def units(files, *srcs, **fields):
    return {unit.path: unit.proto for unit in plan_of(files, **library(*srcs, **fields)).job.libraries[0].units}


def test_gcc_is_another_build_and_naming_clang_is_not():
    default, clang, gcc = (plan_of(OP, compiler=name) for name in (None, "clang", "gcc"))

    assert default.key == clang.key != gcc.key
    assert read_plan(gcc.model_dump(mode="json")).compiler == "gcc"
    assert "compiler" not in default.model_dump()


def test_gcc_compiles_against_the_libraries_that_clang_links():
    assert set(pinned("cpu/linux-x86_64").packages) <= set(pinned("extras/gcc").packages)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"platform": "macos-arm64"}, "cannot build for macOS"),
        ({"platform": "linux-aarch64"}, "no cross gcc"),
        ({"cuda": "auto", "cuda_compiler": "clang"}, "does not go with `cuda_compiler`"),
    ],
)
def test_gcc_is_refused_where_it_cannot_work(fields, cause):
    with pytest.raises(InvalidInputError, match=cause):
        plan_of(OP, compiler="gcc", **fields)


def test_a_proto_brings_those_that_it_imports_unless_they_are_excluded():
    files = {"a.proto": 'import "b.proto";', "b.proto": "", "c.proto": ""}

    assert units(files, "a.proto") == {"a.pb.cc": "a.proto", "b.pb.cc": "b.proto"}
    assert units(files, "a.proto", exclude=["b.proto"]) == {"a.pb.cc": "a.proto"}


def test_generated_code_in_the_sources_gives_way_only_to_a_proto_that_is_asked_for():
    files = {"a.proto": "", "a.pb.cc": ""}

    assert units(files, "*.cc", "*.proto") == {"a.pb.cc": "a.proto"}
    assert units(files, "*") == {"a.pb.cc": None}


def test_a_flag_that_nasm_does_not_get_is_named():
    overrides = [{"srcs": ["a.asm"], "flags": ["-DPIC", "-Ox"]}]

    (warning,) = planned({"a.asm": ""}, **library("a.asm", overrides=overrides)).warnings

    assert warning.message.startswith("-Ox has no effect")


def test_braces_may_name_folders():
    assert list(units({"a/f.cc": "", "b/g.cc": "", "c/h.cc": ""}, "{a,b}")) == ["a/f.cc", "b/g.cc"]
