"""What is read from the text of a tree."""

from contextlib import closing

import pytest

from tffarm.farm.planning.libraries import LibraryPlanner, whole_library
from tffarm.platforms import Platform
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline
from tffarm_worker.discovery.roles import Role
from tffarm_worker.discovery.survey import Survey

TF = '#include "tensorflow/core/framework/op.h"\n'
OP = f'{TF}REGISTER_OP("A");\n'


@pytest.fixture
def survey():
    with closing(SourceTree(TreeLimits(unpacked_bytes=10**8, files=10**5))) as tree:

        def of(files, has_cuda=False, has_openmp=True):
            read_inline(files, tree)
            planner = LibraryPlanner(tree=tree, platform=Platform.LINUX_X86_64, cuda=None, cudnn="", solve=None)
            (whole,) = planner.plan([whole_library(tree)])
            return Survey(tree, whole, lambda names: {"time.h"}, has_cuda=has_cuda, has_openmp=has_openmp)

        yield of


@pytest.mark.parametrize(
    ("path", "text", "role"),
    [
        ("b.cc", f"{TF}#define CPU(T) \\\r\n  REGISTER_KERNEL_BUILDER(T)\r\nTF_CALL_float(CPU);\r\n", Role.REGISTRAR),
        ("b.cc", '#include "macros.h"\nMY_OP(B);\n', Role.REGISTRAR),
        ("b.cc", '#include "tensorflow/c/kernels.h"\nvoid TF_InitKernel() {}\n', Role.REGISTRAR),
        ("test_op.cc", OP, Role.REGISTRAR),
        ("b.cc", f"{OP}int main() {{}}\n", Role.REGISTRAR),
        ("b.cc", '#include "macros.h"\nint f();\n', Role.HELPER),
        ("b.cc", f'{TF}// REGISTER_OP("B")\n/* REGISTER_OP("C") */ auto s = "REGISTER_OP(";\n', Role.HELPER),
        ("b.cc", f"{TF}#if 0\nREGISTER_OP(B);\n#endif\n", Role.HELPER),
        ("b.cc", f"{TF}#define REGISTER_GPU(T) template struct F<T>;\nREGISTER_GPU(float);\n", Role.HELPER),
        ("b.cc", "REGISTER_OPERATOR(of_another_framework);\n", Role.HELPER),
        ("b.cc", "#ifdef SELF_TEST\nint main() {}\n#endif\n", Role.HELPER),
        ("b.cc", "#if WITH_PYTHON\n#include <Python.h>\n#endif\n", Role.HELPER),
        ("b.cc", "\ufeff#include <Python.h>\n", Role.BINDING),
        ("b.cc", '#include <pybind11/numpy.h>\n#include "a.cc"\n', Role.BINDING),
        ("b.cc", f'#include "tensorflow/core/kernels/ops_testutil.h"\n{OP}', Role.TEST),
        ("tests/b.cc", OP, Role.TEST),
        ("test_b.cc", "int f();\n", Role.TEST),
        ("b.cc", '#include "a.cc"\nint main(int argc,\n  char** argv)\n{}\n', Role.PROGRAM),
    ],
)
def test_a_files_role_follows_from_its_code(survey, path, text, role):
    macros = f"{TF}#define MY_OP(name) INNER(#name)\n#define INNER REGISTER_OP\n"
    assert survey({"a.cc": OP, "macros.h": macros, path: text}).roles.of == {"a.cc": Role.REGISTRAR, path: role}


def test_a_source_that_another_includes_is_compiled_only_as_its_part(survey):
    assert survey({"a.cc": OP, "all.cc": '#include "a.cc"\n'}).roles.having(Role.REGISTRAR) == ["all.cc"]


def test_the_only_op_may_lie_among_tests(survey):
    assert survey({"tests/a.cc": OP}).roles.having(Role.REGISTRAR) == ["tests/a.cc"]


def test_a_header_comes_from_the_nearest_folder_and_never_hides_the_toolchains(survey):
    found = survey(
        {
            "one/src/a.cc": '#include "lib/x.h"\n#include <time.h>\n',
            "one/api/lib/x.h": "#include <deep.h>\n",
            "two/api/lib/x.h": "",
            "one/xlib/x.h": "",
            "vendor/deep.h": "",
            "one/port/time.h": "",
        }
    )
    assert found.library("a", found.sources, [], merge_flags=True).include_dirs == ["one/api", "vendor"]


def test_files_that_mean_different_headers_by_one_name_get_their_own_folders(survey):
    found = survey({f"{part}/{file}": '#include "x.h"\n' for part in "ab" for file in ("f.cc", "inc/x.h")})

    library = found.library("a", found.sources, [], merge_flags=True)

    assert library.include_dirs == []
    assert [(one.srcs, one.flags) for one in library.overrides] == [
        (["a/f.cc"], ["-I./a/inc"]),
        (["b/f.cc"], ["-I./b/inc"]),
    ]


@pytest.mark.parametrize(("has_openmp", "flags"), [(True, ["-fopenmp"]), (False, [])])
def test_openmp_is_found_in_a_header_where_the_platform_has_it(survey, has_openmp, flags):
    found = survey({"a.cc": '#include "a.h"\n', "a.h": " #  pragma omp parallel for\n"}, has_openmp=has_openmp)
    assert found.library("a", found.sources, [], merge_flags=True).cxx_flags == flags


@pytest.mark.parametrize(
    ("has_cuda", "sets"),
    [(True, [["A_ENABLE_CPU", "USE_CUDA"], ["A_ENABLE_CPU"], []]), (False, [["A_ENABLE_CPU"], []])],
)
def test_only_device_switches_around_a_registration_are_tried(survey, has_cuda, sets):
    conditions = [
        "ifdef A_ENABLE_CPU",
        "if defined(USE_CUDA) && X",
        "if !HAVE_GPU",
        "ifndef WITH_GPU",
        "if GOOGLE_CUDA",
    ]
    text = "".join(f"#{condition}\nREGISTER_KERNEL_BUILDER(k);\n#endif\n" for condition in conditions)
    assert survey({"a.cc": f"{OP}{text}#if HAS_CUDA\nint i;\n#endif\n"}, has_cuda).switch_sets == sets
