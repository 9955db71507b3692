"""What a failed build says about a compiler's output."""

import pytest

from tffarm.results import FailureKind
from tffarm_worker.context.diagnostics import MAX_DIAGNOSTICS
from tffarm_worker.context.failures import failed, failed_to_compile

TENSORFLOW = "/opt/tffarm/v1/tensorflow/tensorflow-cpu-2.19.1-ba48a68e0bbc/tensorflow/include"
CLANG = f"""\
./my ops/é.cc:2:7: warning: unused variable 'x' [-Wunused-variable]
    2 |   int x;
      |       ^
In file included from ./my ops/é.cc:1:
{TENSORFLOW}/tensorflow/core/framework/tensor.h:955:7: error: static assertion failed: no
  955 |       false,
      |       ^
./my ops/é.cc:9:5: note: in instantiation of function template specialization 'f<int>' requested here
1 warning and 1 error generated.
"""
GCC = """\
op.h: In instantiation of 'void f(T) [with T = int]':
op.cc:3:13:   required from here
\x1b[01m\x1b[Kop.h:1:35:\x1b[m\x1b[K \x1b[01;31m\x1b[Kerror: \x1b[m\x1b[Krequest for member 'x' in 't'
    1 | template <class T> void f(T t) { t.x; }
op.cc:4:10: fatal error: gone.h: No such file or directory\r
compilation terminated.
"""
NVCC = """\
/work/src/k.cu(3): warning #177-D: variable "x" was declared but never referenced
/tmp/no sandbox/work/src/k.cu(7): error: identifier "y" is undefined
    y = 1;
    ^

1 error detected in the compilation of "../0-0.cu".
"""


def places(failure):
    return [(one.file, one.line, one.column, one.severity) for one in failure.diagnostics]


def errors_in(path, count):
    return "".join(f"{path}:{line}:1: error: mistake {line}\n  code\n  ^\n" for line in range(1, count + 1))


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            CLANG,
            [
                ("my ops/é.cc", 2, 7, "warning"),
                ("tensorflow/core/framework/tensor.h", 955, 7, "error"),
                ("my ops/é.cc", 9, 5, "note"),
            ],
        ),
        (GCC, [("op.h", 1, 35, "error"), ("op.cc", 3, 13, "note"), ("op.cc", 4, 10, "error")]),
        (NVCC * 2, [("k.cu", 3, None, "warning"), ("k.cu", 7, None, "error")]),
        ("f.s:3: Error: no such instruction: `mvo'", [("f.s", 3, None, "error")]),
        ('opts.proto:2:30: Expected ";".', [("opts.proto", 2, 30, "error")]),
        ("Makefile:12: recipe for target 'all' failed\nmake: *** [Makefile:12: all] Error 1", []),
    ],
    ids=["clang", "gcc", "nvcc", "as", "protoc", "make"],
)
def test_each_compilers_messages_become_diagnostics(output, expected):
    assert places(failed_to_compile({"op.cc": output}, "2.19.1").failure) == expected


def test_the_message_quotes_errors_with_their_context_and_no_warnings():
    failure = failed_to_compile({"é.cc": CLANG}, "2.19.1").failure

    assert failure.message.splitlines()[:4] == [
        "é.cc does not compile.",
        "In file included from my ops/é.cc:1:",
        "tensorflow/core/framework/tensor.h:955:7: error: static assertion failed: no",
        "  955 |       false,",
    ]
    assert failure.diagnostics[1].message == "static assertion failed: no"
    assert "unused" not in failure.message


def test_a_file_with_many_errors_crowds_out_no_other():
    outputs = {"a.cc": errors_in("a.cc", 900), "b.cc": "clang: error: unknown argument", "c.cc": errors_in("c.cc", 1)}

    failure = failed_to_compile(outputs, "2.19.1").failure

    assert failure.message.startswith("a.cc, b.cc, c.cc do not compile.\na.cc:1:1: error")
    assert "... and 892 more.\nclang: error: unknown argument\nc.cc:1:1: error" in failure.message
    assert len(failure.diagnostics) == MAX_DIAGNOSTICS
    assert failure.diagnostics[-1].file == "c.cc"


def test_the_failure_of_a_thousand_files_is_bounded():
    failure = failed_to_compile({f"{n}.cc": errors_in(f"{n}.cc", 20) for n in range(1000)}, "2.19.1").failure

    assert "19.cc and 980 more do not compile." in failure.message
    assert failure.message.count("\n") < 250
    assert {diagnostic.line for diagnostic in failure.diagnostics} == {1}


def test_a_build_systems_log_gives_every_files_errors():
    log = f"g++ -c ok.cc\nok.cc:1:1: warning: hm\n{errors_in('a.cc', 30)}make: *** Error 1\n{errors_in('b.cc', 1)}"

    failure = failed(FailureKind.COMPILE, "make failed.", log).failure

    assert "b.cc:1:1: error: mistake 1" in failure.message
    assert {diagnostic.file for diagnostic in failure.diagnostics} == {"a.cc", "b.cc"}


def test_a_log_without_compiler_errors_is_quoted_from_its_first_error():
    failure = failed(FailureKind.COMPILE, "It failed.", "a.cc:1:1: warning: hm\nld.lld: error: no such file\n").failure

    assert (failure.message, failure.diagnostics) == ("It failed.\nld.lld: error: no such file", [])
