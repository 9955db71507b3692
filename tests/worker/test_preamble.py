from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline
from tffarm_worker.caches.preamble import Preamble

HEADER = "tensorflow/core/framework/op_kernel.h"
INCLUDE = f'#include "{HEADER}"\n'


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    tensorflow = tmp_path_factory.mktemp("include")
    (tensorflow / HEADER).parent.mkdir(parents=True)
    (tensorflow / HEADER).touch()

    def scan(source, macros=None, **headers):
        with closing(SourceTree(TreeLimits(unpacked_bytes=10**6, files=10))) as tree:
            read_inline({"op.cc": source} | {f"{name}.h": text for name, text in headers.items()}, tree)
            return Preamble(tree, tensorflow, [], macros or {}).scan("op.cc").get(HEADER)

    return scan


@pytest.mark.parametrize(
    "source",
    [
        f"\ufeff// licence\r\n/* #if 0 */\r\n{INCLUDE}",
        f"#include <vector>\n#include <stdio.h>\n{INCLUDE}",
        f"#ifdef _WIN32\n#include <windows.h>\n#else\n{INCLUDE}#endif\n",
        f"#if GOOGLE_CUDA || defined(TENSORFLOW_USE_ROCM)\n#pragma pack(1)\n#endif\n{INCLUDE}",
        f'#include "guarded.h"\n#include "guarded.h"\n{INCLUDE}',
    ],
)
def test_the_header_is_found_past_what_cannot_affect_it(scan, source):
    assert scan(source, guarded="#ifndef GUARDED_H\n#define GUARDED_H\nvoid mine();\n#endif\n")


@pytest.mark.parametrize(
    "source",
    [
        f"/* {INCLUDE} */",
        f'auto text = R"(\n{INCLUDE})";',
        f"// goes on \\\n{INCLUDE}",
        f"#if 0\n{INCLUDE}#endif\n",
        f"#if __AVX2__\n{INCLUDE}#endif\n",
        f"#include <stdio.h>\n#ifndef EOF\n{INCLUDE}#endif\n",
        f"#include <third_party.h>\n{INCLUDE}",
        f"#pragma pack(1)\n{INCLUDE}",
        f'_Pragma("pack(1)")\n{INCLUDE}',
        f"namespace mine {{\n{INCLUDE}}}",
        f"using namespace std;\n{INCLUDE}",
        f"struct A {{}}; bool operator==(A, A);\n{INCLUDE}",
        f"#if __AVX2__\n#define EIGEN_USE_THREADS\n#endif\n{INCLUDE}",
        f"#define NAME(x) x##ensor\nstruct NAME(T);\n{INCLUDE}",
    ],
)
def test_the_header_is_not_found_where_it_may_not_be_included_or_may_mean_something_else(scan, source):
    assert scan(source) is None


def test_switches_follow_the_conditions_around_them(scan):
    source = f"#define EIGEN_USE_THREADS\n#if GOOGLE_CUDA\n#define EIGEN_USE_GPU\n#endif\n{INCLUDE}"

    assert scan(source).switches == {"EIGEN_USE_THREADS": ""}
    assert scan(source, {"GOOGLE_CUDA": "1"}).switches == {"EIGEN_USE_THREADS": "", "EIGEN_USE_GPU": ""}


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("void launch(const float* input, int size);", {"launch"}),
        ("template <typename Device, class T> struct Functor { void Run(Device d); int size; };", {"Functor"}),
        ("enum Mode { kFast, kSlow = 2 };", {"Mode", "kFast", "kSlow"}),
        ("inline int twice(int x) { int y = abs(x); return y.size(); }", {"twice", "abs"}),
        ("namespace tensorflow { using Index = long; void run(Tensor* t); }", {"Index", "run", "Tensor"}),
        ("#define ALIAS Status\nstruct ALIAS;", {"ALIAS", "Status"}),
    ],
)
def test_the_names_that_could_clash_are_reported(scan, code, names):
    assert scan(f"{code}\n{INCLUDE}").names == names


PIECES = [
    "#if A",
    "#ifdef B",
    "#elif 1",
    "#else",
    "#endif",
    "#define A A",
    '#include "op.cc"',
    "{",
    "}",
    '"',
    "/*",
    "\\",
    INCLUDE,
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=12))
def test_any_text_is_scanned_and_a_header_is_found_only_if_it_is_named(scan, lines):
    assert scan("\n".join(lines)) is None or INCLUDE in lines
