"""Precompiled headers and cached objects must not change a build's result."""

import os
from uuid import uuid4

import pytest

from tests.harness.farms import serve
from tests.harness.ops import RUNNING_MAX, build, built, call, log_of, ops_of, succeeded, unique_c
from tffarm.disk.lru import trim

KERNEL = '#include "tensorflow/core/framework/op_kernel.h"\n'
PRECOMPILED = "with a precompiled header"


@pytest.fixture(scope="module")
def warm(farm):
    assert farm.run("warm", "--tensorflow", "2.19.1").returncode == 0
    return farm


def compile_log(farm, files, **library):
    """Every source checks its own meaning, with static_assert."""
    files = files | {"op.cc": files["op.cc"] + unique_c()}
    return log_of(farm, built(farm, files, libraries=[{"name": "op", "srcs": ["op.cc"], **library}]))


def test_an_op_never_seen_before_uses_a_precompiled_header(warm):
    result = built(warm, {"op.cc": RUNNING_MAX + unique_c()})

    assert PRECOMPILED in log_of(warm, result)
    assert ops_of(result.artifacts[0]) == {"RunningMax": ["CPU"]}


@pytest.mark.parametrize(
    ("first", "defines", "is_complete"),
    [
        ("#define EIGEN_USE_THREADS\n", [], True),
        ("", ["EIGEN_USE_THREADS="], True),
        ("#ifndef EIGEN_USE_THREADS\n#define EIGEN_USE_THREADS\n#define MINE\n#endif\n", [], True),
        ("", [], False),
        ("#if 0\n#define EIGEN_USE_THREADS\n#endif\n", [], False),
    ],
)
def test_a_macro_defined_first_has_its_effect(warm, first, defines, is_complete):
    check = f"""
    template <class T, class = void> constexpr bool is_complete = false;
    template <class T> constexpr bool is_complete<T, decltype(void(sizeof(T)))> = true;
    static_assert(is_complete<Eigen::ThreadPoolDevice> == {str(is_complete).lower()});
    #if defined(EIGEN_USE_THREADS) != {is_complete:d} || defined(MINE) != {"MINE" in first:d}
    #error
    #endif
    """

    assert PRECOMPILED in compile_log(warm, {"op.cc": first + KERNEL + check}, defines=defines)


def test_a_project_whose_own_header_starts_with_tensorflows_still_gains(warm):
    header = f"#ifndef MY_OP_H_\n#define MY_OP_H_\n#include <vector>\n{KERNEL}struct Mine;\n#endif\n"

    assert PRECOMPILED in compile_log(warm, {"op.cc": '#include "my_op.h"\nMine* mine;', "my_op.h": header})


def test_a_header_names_its_file_in_the_same_way_when_it_is_precompiled(warm, tmp_path):
    source = (
        f"{KERNEL}int first(const tensorflow::Tensor& t) {{ return t.shaped<int, 2>({{1, 2}})(0, 0); }}\n{unique_c()}"
    )

    result = built(warm, {"op.cc": source})

    content = warm.client.download(result.artifacts[0], tmp_path).read_bytes()
    assert PRECOMPILED in log_of(warm, result)
    assert b"\0tensorflow/core/framework/tensor.h\0" in content


def test_a_file_with_a_list_of_headers_of_its_own_gets_a_header_for_it_when_it_comes_again(warm):
    files = {"op.cc": '#include <csetjmp>\n#include "tensorflow/core/platform/macros.h"\n'}

    assert [PRECOMPILED in compile_log(warm, files) for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "source",
    [
        "struct LOG {}; namespace tensorflow { struct Tensor { int mine; }; }",
        "#include <cstdlib>\nstruct Mine { decltype(abs(-0.5f)) size; };\n"
        f"{KERNEL}static_assert(std::is_same_v<decltype(Mine::size), int>);",
        f"#ifdef TF_CHECK_OK\n#error\n#endif\n{KERNEL}",
        f"#define EIGEN_DEFAULT_DENSE_INDEX_TYPE long long\n{KERNEL}"
        "static_assert(std::is_same_v<Eigen::Index, long long>);",
        f"#include <csignal>\n#ifndef SIGINT\n{KERNEL}#endif\nstruct tensorflow;",
    ],
    ids=["no-tensorflow", "code-first", "tests-its-macro", "sets-its-macro", "tests-another-headers-macro"],
)
def test_no_header_is_used_where_it_could_change_the_meaning(warm, source):
    assert PRECOMPILED not in compile_log(warm, {"op.cc": source})


def test_no_header_is_used_where_the_tree_shadows_one_of_its_files(warm):
    files = {"op.cc": KERNEL, "mine/tensorflow/core/framework/cancellation.h": "#error shadowed\n"}

    result = build(warm, files, libraries=[{"name": "op", "srcs": ["op.cc"], "include_dirs": ["mine"]}])

    assert "shadowed" in result.failure.message


class Project:
    """Two files, of which one gives a number that depends on a header and a flag."""

    def __init__(self, farm, folder):
        self.farm, self.folder = farm, folder
        self.library = {"name": "op", "srcs": ["*.c"], "include_dirs": ["first", "second"], "defines": ["FLAG=0"]}
        self.files = {
            "a.c": f"#include <value.h>\nint value(void) {{ return VALUE + FLAG; }}\n{unique_c()}",
            "b.c": "int b;\n",
            "first/other.h": "",
            "second/value.h": '#include "a b$#.h"\n',
            "second/a b$#.h": "#define VALUE 1\n",
        }

    def value(self):
        """The number, and whether a.c was compiled to get it."""
        self.files["b.c"] += f"// {uuid4()}\n"
        result = succeeded(build(self.farm, self.files, libraries=[self.library]))
        library = self.farm.client.download(result.artifacts[0], self.folder)
        return call(library, "value"), "Compiling a.c" in log_of(self.farm, result)


def test_an_object_is_used_again_until_something_that_went_into_it_changes(farm, tmp_path):
    project = Project(farm, tmp_path)
    assert project.value() == (1, True)
    assert project.value() == (1, False)

    project.files["first/other.h"] = "unrelated"
    assert project.value() == (1, False)

    project.files["second/a b$#.h"] = "#define VALUE 2\n"
    assert project.value() == (2, True)

    project.library["defines"] = ["FLAG=10"]
    assert project.value() == (12, True)

    project.files["first/value.h"] = "#define VALUE 3\n"
    assert project.value() == (13, True)


def test_new_files_that_could_shadow_nothing_keep_the_object(farm, tmp_path):
    project = Project(farm, tmp_path)
    project.files["a.c"] += "#include <stdio.h>\n"
    assert project.value() == (1, True)

    for path in ("README.md", "first/new.h", "third/value.h", "first/deeper/value.h", "docs/stdio.h", "first/types.h"):
        project.files[path] = "#error unused\n"
    assert project.value() == (1, False)


@pytest.mark.parametrize("compiler", ["clang", "gcc"])
@pytest.mark.parametrize(
    ("text", "added"),
    [
        ('#include "late.h"', "late.h"),
        ("#include <stdio.h>", "first/features.h"),
        ("#if __has_include(<optional.h>)\n#error shadowed\n#endif", "second/optional.h"),
        ('#if __has_include("../up.h")\n#error shadowed\n#endif', "up.h"),
        ("#define HAS(x) __has_include(<x.h>)\n#if HAS(made)\n#error shadowed\n#endif", "first/made.h"),
        ("#define TEXT(x) #x\n#include TEXT(late.h)", "late.h"),
        ('#/**/inc\\\nlude "late.h"', "late.h"),
    ],
    ids=["beside", "of-the-toolchain", "probed", "probed-above", "probed-by-a-macro", "computed", "obscured"],
)
def test_a_new_file_that_shadows_or_answers_a_lookup_is_noticed(farm, compiler, text, added):
    files = {"a.c": f"{text}\n{unique_c()}", "first/other.h": "", "second/late.h": ""}
    fields = {"compiler": compiler, "libraries": [{"name": "op", "srcs": ["a.c"], "include_dirs": ["first", "second"]}]}
    built(farm, files, **fields)
    assert "Unchanged: a.c" in log_of(farm, built(farm, files | {"first/other.h": "unread"}, **fields))

    assert "shadowed" in build(farm, files | {added: "#error shadowed\n"}, **fields).failure.message


def test_a_new_file_that_shadows_part_of_a_precompiled_header_is_noticed(warm):
    files = {"op.cc": KERNEL + unique_c(), "mine/other.h": ""}
    libraries = [{"name": "op", "srcs": ["op.cc"], "include_dirs": ["mine"]}]
    assert PRECOMPILED in log_of(warm, built(warm, files, libraries=libraries))
    assert "Unchanged" in log_of(warm, built(warm, files | {"mine/util.h": ""}, libraries=libraries))

    files["mine/tensorflow/core/framework/cancellation.h"] = "#error shadowed\n"
    assert "shadowed" in build(warm, files, libraries=libraries).failure.message


def test_another_worker_gets_the_objects_from_the_store_unless_they_are_damaged(tmp_path):
    shared = {"database_url": f"sqlite:///{tmp_path}/tffarm.db", "storage_url": f"file://{tmp_path}/blobs"}
    with serve(tmp_path / "first", **shared) as first:
        project = Project(first, tmp_path)
        assert project.value() == (1, True)
    with serve(tmp_path / "second", "--sandbox", "bubblewrap", **shared) as project.farm:
        assert project.value() == (1, False)
        for blob in (tmp_path / "blobs/v1/sha256").glob("*/*"):
            blob.write_bytes(blob.read_bytes()[::-1])
        assert project.value() == (1, True)
        assert project.value() == (1, False)


@pytest.mark.parametrize("directive", [".incbin", ".INCBIN", '.in" "cb" "\\x69n'])
def test_a_file_that_the_assembler_reads_is_noticed(farm, tmp_path, directive):
    project = Project(farm, tmp_path)
    project.files["a.c"] += f'__asm__(".data\\nbyte: {directive} \\"byte\\"\\n.text");\nextern char byte;\n'
    project.files["second/a b$#.h"] = '__attribute__((visibility("hidden"))) extern char byte;\n#define VALUE byte\n'

    for text in "AB":
        project.files["byte"] = text
        assert project.value() == (ord(text), True)


def test_a_build_with_a_flag_that_could_tamper_adds_nothing_to_the_cache(farm, tmp_path):
    project = Project(farm, tmp_path)
    # This flag of b.c writes over a header of a.c, which the cache would not see.
    project.library["overrides"] = [{"srcs": ["b.c"], "flags": ["-MJ", "first/other.h"]}]
    assert project.value() == (1, True)

    del project.library["overrides"]
    assert project.value() == (1, True)


def test_trimming_removes_what_was_used_longest_ago(tmp_path):
    for age, name in enumerate(["new", "middle", "old"]):
        (tmp_path / name).mkdir()
        (tmp_path / name / "object").write_bytes(bytes(100))
        os.utime(tmp_path / name, (0, 1000 - age))

    trim(tmp_path.iterdir(), 250)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["middle", "new"]
