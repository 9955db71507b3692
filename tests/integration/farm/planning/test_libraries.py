"""Which files a library compiles. A file is compiled, or named in a finding or a refusal."""

from contextlib import closing

import pytest
from wcmatch import glob

from tests.harness.ops import built, call, link_to, tar_of
from tffarm.errors import InvalidInputError
from tffarm.farm.planning.libraries import LibraryPlanner, whole_library
from tffarm.model.request import Library
from tffarm.platforms import Platform
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline, read_tar

LIMITS = TreeLimits(unpacked_bytes=10**9, files=10**6)


def plan_tree(tree, **library):
    planner = LibraryPlanner(tree=tree, platform=Platform.LINUX_X86_64, cuda=None, cudnn="", solve=None)
    (planned,) = planner.plan([Library(name="op", **library) if library else whole_library(tree)])
    return {unit.path: unit.language for unit in planned.units}, [warning.message for warning in planner.warnings]


def plan(files, **library):
    with closing(SourceTree(LIMITS)) as tree:
        read_tar(tar_of(files if isinstance(files, dict) else dict.fromkeys(files, "")), tree)
        return plan_tree(tree, **library)


def test_a_suffix_counts_in_any_case_and_a_capital_c_is_cxx():
    units, warnings = plan(["a.CPP", "b.Cc", "c.C", "d.c", "e.c++", "f.CU.CC", "g.H", "README.md"])

    assert units == {"a.CPP": "c++", "b.Cc": "c++", "c.C": "c++", "d.c": "c", "e.c++": "c++"}
    assert warnings == ["This is a CPU build, so ops leaves out f.CU.CC."]


@pytest.mark.parametrize("name", ["kernel.mm", "notes.txt", "part.o"])
def test_a_named_file_that_cannot_be_compiled_is_refused_by_name(name):
    with pytest.raises(InvalidInputError, match=name):
        plan(["a.cc", name], srcs=["a.cc", name])


@pytest.mark.parametrize(
    ("srcs", "skipped"),
    [
        (["*"], "fast.S"),
        (["."], "messages.proto"),
        (["a.cc", "*.txt"], "a.txt"),
        (["*.cc"], "B.CC"),
        (["**"], ".x/a.cc"),
    ],
)
def test_a_source_that_a_folder_or_wildcard_passes_over_is_named_unless_it_is_excluded(srcs, skipped):
    units, (warning,) = plan(["a.cc", "a.h", skipped], srcs=srcs)

    assert (list(units), skipped in warning) == (["a.cc"], True)
    assert plan(["a.cc", skipped], srcs=srcs, exclude=[skipped])[1] == []


def test_assembly_is_compiled_where_it_is_asked_for(farm, tmp_path):
    files = {
        "f.S": '#include "n.h"\n.globl f\nf: jmp N@PLT\n',
        "g.s": ".globl g\ng: mov $7, %eax\nret\n",
        "n.h": "#define N g",
    }

    result = built(farm, files, libraries=[{"name": "op", "srcs": ["f.S", "*.s", "n.h"]}])

    assert call(farm.client.download(result.artifacts[0], tmp_path), "f") == 7


LINKED = {"lib/k.cc": "", "lib/k_test.cc": "", "kernels": link_to("lib"), "alias.cc": link_to("lib/k.cc")}


@pytest.mark.parametrize(
    ("library", "compiled"),
    [
        ({}, ["lib/k.cc", "lib/k_test.cc"]),
        ({"srcs": ["**"], "exclude": ["lib/*_test.cc"]}, ["lib/k.cc"]),
        ({"srcs": ["kernels/*.cc"], "exclude": ["lib"]}, ["kernels/k.cc", "kernels/k_test.cc"]),
        ({"srcs": ["kernels", "lib/k.cc"]}, ["kernels/k_test.cc", "lib/k.cc"]),
        ({"srcs": ["alias.cc", "kernels/k.cc"]}, ["alias.cc", "kernels/k.cc"]),
        ({"srcs": ["k*/k.cc"]}, ["kernels/k.cc"]),
    ],
)
def test_a_file_behind_a_link_is_compiled_once(library, compiled):
    assert list(plan(LINKED, **library)[0]) == compiled


def test_a_link_that_is_left_out_is_named_unless_the_very_same_is_compiled():
    assert [note.partition(":")[0] for note in plan(LINKED)[1]] == ["ops leaves out alias.cc"]
    assert "kernels/k_test.cc" in plan(LINKED, srcs=["**"], exclude=["lib/*_test.cc"])[1][0]


@pytest.mark.parametrize(
    ("libraries", "named"),
    [
        ({"a/libv.so": "1", "b/libv.so": "2"}, "a/libv.so or b/libv.so"),
        ({"libv.so": "1", "third/libv.a": "2"}, "libv.so or third/libv.a"),
        ({"libv.so": "1", "libw.so.1": "old", "third/libv.so": "1", "third/libw.so.1": "new"}, "or third/libw.so.1"),
    ],
)
def test_a_name_that_could_bring_an_earlier_output_in_place_of_its_original_is_refused(libraries, named):
    with pytest.raises(InvalidInputError, match=named):
        plan({"a.c": ""} | libraries, srcs=["a.c"], link=["v"])


@pytest.mark.parametrize("spelling", ["d{0}/f{1}.cc", "d{0}/f{1}.*", "**/f{1}.cc", "**/{{f{1},g}}.cc"])
def test_naming_many_files_among_many_looks_at_each_only_a_few_times(monkeypatch, spelling):
    looked_at = []
    globfilter, resolve = glob.globfilter, SourceTree.resolve
    monkeypatch.setattr(
        glob, "globfilter", lambda paths, *a, **k: looked_at.extend(paths) or globfilter(paths, *a, **k)
    )
    monkeypatch.setattr(SourceTree, "resolve", lambda tree, path: looked_at.append(path) or resolve(tree, path))
    files = {f"d{number % 3}/f{number}.cc": "" for number in range(9000)}
    names = [spelling.format(number % 3, number) for number in range(200)]

    with closing(SourceTree(LIMITS)) as tree:
        read_inline(files, tree)
        units, _ = plan_tree(tree, srcs=names, overrides=[{"srcs": [name], "flags": ["-g"]} for name in names])

    assert len(units) == len(names)
    assert len(looked_at) < 3 * len(files)
