import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tffarm_worker.toolchain.driver.caches.files import DiskFiles
from tffarm_worker.toolchain.driver.caches.preamble import Preamble, SearchPath

HEADER = "tensorflow/core/framework/op_kernel.h"
INCLUDE = f'#include "{HEADER}"\n'


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preamble") / "include"
    (folder / HEADER).parent.mkdir(parents=True)
    (folder / HEADER).write_text("the_header\n")
    return folder


@pytest.fixture(scope="module")
def scan(tensorflow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")

    def scan(source, macros=None, **headers):
        for name, text in ({"op.cc": source} | {f"{name}.h": text for name, text in headers.items()}).items():
            (folder / name).write_bytes(text.encode())
        preamble = Preamble(DiskFiles([]), SearchPath(tensorflow=[str(tensorflow)]), macros or {})
        return next((found for found in preamble.scan(str(folder / "op.cc")) if found.header == HEADER), None)

    return scan


@pytest.mark.parametrize(
    "source",
    [
        f"\ufeff// it's a licence\r\n/* #if 0 \n*/\r\n{INCLUDE}",
        f"#include <vector>\n#include <stdio.h>\n{INCLUDE}",
        f"#ifdef _WIN32\n#include <windows.h>\n#else\n{INCLUDE}#endif\n",
        f"#if GOOGLE_CUDA || defined(TENSORFLOW_USE_ROCM)\n#pragma pack(1)\n#endif\n{INCLUDE}",
        f'#include "guarded.h"\n#include "guarded.h"\n{INCLUDE}',
    ],
)
def test_the_header_is_found_past_directives_whose_outcome_is_known(scan, source):
    assert scan(source, guarded="#ifndef GUARDED_H\n#define GUARDED_H\n#include <vector>\n#endif\n")


@pytest.mark.parametrize(
    "source",
    [
        f"void mine();\n{INCLUDE}",
        f'#include "mine.h"\n{INCLUDE}',
        f"/* {INCLUDE} */",
        f'#define TEXT R"(")\\\n"\n{INCLUDE}',
        f"// goes on \\\n{INCLUDE}",
        f"// goes on ??/\n{INCLUDE}",
        f"// a line of an old Mac\rint code;\n{INCLUDE}",
        f"#if 0\n{INCLUDE}#endif\n",
        f"#if __AVX2__\n#define EIGEN_USE_THREADS\n#endif\n{INCLUDE}",
        f"#ifndef __has_include\n{INCLUDE}#endif\n",
        f'#if 1L\n#include "mine.h"\n#endif\n{INCLUDE}',
        f"#pragma pack(1)\n{INCLUDE}",
        f"#include NAME\n{INCLUDE}",
    ],
)
def test_the_scan_ends_at_code_and_at_what_it_cannot_know(scan, source):
    assert scan(source, mine="#pragma once\nstruct Mine;\n") is None


def test_switches_follow_the_conditions_around_them(scan):
    source = f"#define EIGEN_USE_THREADS\n#if GOOGLE_CUDA\n#define EIGEN_USE_GPU\n#endif\n{INCLUDE}"

    assert scan(source).switches == {"EIGEN_USE_THREADS": ""}
    assert scan(source, {"GOOGLE_CUDA": "1"}).switches == {"EIGEN_USE_THREADS": "", "EIGEN_USE_GPU": ""}


def test_the_macros_that_a_header_could_notice_or_supply_are_reported(scan):
    found = scan(f"#define A(x) x\n#undef B\n#include <stdio.h>\n#ifndef EOF\n{INCLUDE}#endif\n#define C")

    assert (found.macros_set, found.macros_missed) == ({"A"}, {"B", "EOF"})


LINES = st.sampled_from(
    [
        "#define A 1",
        "#define A 0",
        "#define B",
        "#undef A",
        '#include "mine.h"',
        "#define A$ 1",
        "/*",
        "*/",
        "//",
        "\\",
        '#define S "/*"',
        INCLUDE,
    ]
)
CONDITIONS = st.sampled_from(["#if A", "#ifdef B", "#ifndef A", "#if !defined(A) && !B || 0", "#if (A || B) && 0"])
CONDITIONS |= st.sampled_from(["#if 0x1", "#if 1u", "#if true", "#if not A", "#if A + 1", "#if !!A", "#if 01"])


def conditional(text):
    branch = st.sampled_from(["#else", "#elif 1", "#elif defined B", ""])
    return st.tuples(CONDITIONS, text, branch, text, st.just("#endif")).map("\n".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.recursive(
        st.lists(LINES, max_size=3).map("\n".join),
        lambda text: conditional(text) | st.tuples(text, text).map("\n".join),
    )
)
def test_where_the_header_is_found_a_real_preprocessor_reads_it_before_any_code(scan, tensorflow, source):
    (tensorflow.parent / "mine.h").write_text("code")
    if scan(f"{source}\n{INCLUDE}", mine="code"):
        command = ["g++", "-E", "-P", "-w", f"-I{tensorflow}", f"-I{tensorflow.parent}", "-xc++", "-"]
        output = subprocess.run(command, input=f"{source}\n{INCLUDE}", capture_output=True, text=True).stdout
        assert output.split()[0] == "the_header"
