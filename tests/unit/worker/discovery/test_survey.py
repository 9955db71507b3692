"""What is read from the text of a tree."""

import pytest

from tffarm.model.flags import split_words
from tffarm_worker.discovery.roles import Role
from tffarm_worker.discovery.source_facts import read_facts

TF = '#include "tensorflow/core/framework/op.h"\n'
OP = f'{TF}REGISTER_OP("A");\n'


@pytest.mark.parametrize(
    ("path", "text", "role"),
    [
        ("b.cc", f"{TF}#define CPU(T) \\\r\n  REGISTER_KERNEL_BUILDER(T)\r\nTF_CALL_float(CPU);\r\n", Role.REGISTRAR),
        ("b.cc", '#include "macros.h"\nMY_OP(B);\n', Role.REGISTRAR),
        ("b.cc", '#include "tensorflow/c/kernels.h"\nvoid TF_InitKernel() {}\n', Role.REGISTRAR),
        ("test_op.cc", OP, Role.REGISTRAR),
        ("b.cc", f"{OP}int main() {{}}\n", Role.REGISTRAR),
        ("b.cc", f'{TF}auto s = R"(in/*.png\n#if 0\n)";\nREGISTER_OP("B");\n', Role.REGISTRAR),
        ("b.cc", f"#ifdef STANDALONE\n#define REGISTER_OP(name)\n#endif\n{OP}", Role.REGISTRAR),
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


def test_a_source_that_another_may_include_is_compiled_by_itself(survey):
    files = {"a.cc": f'{OP}#ifdef UNITY\n#include "b.cc"\n#endif\n', "b.cc": OP}
    assert survey(files).roles.having(Role.REGISTRAR) == ["a.cc", "b.cc"]


def test_an_op_may_include_a_header_of_its_own_that_is_named_like_a_test_frameworks(survey):
    files = {"a.cc": f'#include "catch.h"\n{OP}', "catch.h": ""}
    assert survey(files).roles.having(Role.REGISTRAR) == ["a.cc"]


def test_an_op_that_is_commented_out_by_the_preprocessor_is_not_defined():
    assert read_facts(f'{OP}#if 0\nREGISTER_OP("B");\n#endif\n'.encode()).ops == {"A"}


@pytest.mark.parametrize(
    ("text", "is_plugin"),
    [
        ("REGISTER_CODEC(Png)", True),
        ('namespace {\n  static bool done =\n    Registry::add("png");\n}', True),
        ('static AutoRegister<Png> png("png");', True),
        ("Registrar<Png> png(kName);", True),
        ("void registerImages(Image a, Image b);", False),
        ("Registration align(Image a) {\nRegistration r = start();\n}", False),
        ("int f() {\nregister int i = 0;\n}", False),
    ],
)
def test_a_plugin_is_a_file_with_a_registrar_at_namespace_scope(text, is_plugin):
    assert read_facts(text.encode()).has_static_registrar is is_plugin


def flags_of(found):
    library = found.library("a", found.sources, [], merge_flags=True)
    own = {path: split_words(one.flags, read=None) for one in library.overrides for path in one.srcs}
    return library.include_dirs, own


def test_the_nearest_folder_is_searched_first(survey):
    headers = dict.fromkeys(["common/config.h", "common/util.h", "op/inc/config.h"], "")
    found = survey({"op/a.cc": '#include "config.h"\n#include "util.h"\n', **headers})
    assert flags_of(found) == (["op/inc", "common"], {})


def test_a_shared_header_gets_the_header_that_is_nearest_to_each_source(survey):
    files = {f"{part}/op.cc": '#include "../shared/k.h"\n' for part in ("a", "b - 2")}
    found = survey({**files, "shared/k.h": '#include "size.h"\n', "a/size.h": "", "b - 2/size.h": ""})
    assert flags_of(found) == ([], {"a/op.cc": ["-I./a"], "b - 2/op.cc": ["-I./b - 2"]})


def test_a_header_for_another_system_is_the_last_choice(survey):
    found = survey({"a.cc": '#include "port.h"\n', "android/port.h": "", "posix/port.h": ""})
    assert flags_of(found) == (["posix"], {})


def test_a_folder_with_a_namesake_of_a_system_header_is_searched_after_the_system(survey):
    found = survey({"a.cc": "#ifdef _WIN32\n#include <port.h>\n#endif\n", "ms vc/port.h": "", "ms vc/time.h": ""})
    assert flags_of(found) == ([], {"a.cc": ["-idirafter", "./ms vc"]})


@pytest.mark.parametrize(
    ("condition", "is_switch"),
    [
        ("ifdef GPU", True),
        ("if CUDA_AVAILABLE && !defined(NO_GPU)", True),
        ("if CUDA_VERSION >= 9000", False),
        ("ifdef __CUDACC__", False),
        ("ifdef DISABLE_GPU", False),
    ],
)
def test_a_switch_for_the_gpu_may_have_any_name_that_says_so(survey, condition, is_switch):
    text = f"{OP}#{condition}\n#define ADD(T) REGISTER_KERNEL_BUILDER(T)\nADD(float);\n#endif\n"
    assert survey({"a.cc": text}, has_cuda=True).switch_sets[0] == ([condition.split()[1]] if is_switch else [])


@pytest.mark.parametrize(
    ("macro", "has_cuda", "defines"), [("USE_CPU", True, []), ("USE_CPU", False, ["USE_CPU"]), ("GPU", True, ["GPU"])]
)
def test_where_a_switch_chooses_between_kernels_the_target_decides(survey, macro, has_cuda, defines):
    text = f"{OP}#ifdef {macro}\nREGISTER_KERNEL_BUILDER(a);\n#else\nREGISTER_KERNEL_BUILDER(b);\n#endif\n"
    found = survey({"a.cc": text}, has_cuda)
    assert found.switch_sets[0] == found.blocked_by(defines) == defines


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
