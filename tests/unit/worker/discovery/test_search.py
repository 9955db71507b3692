"""Which files are compiled, chosen and blamed, with a table of symbols in place of a compiler."""

import pytest

from tffarm_worker.compile.object_symbols import ObjectSymbols
from tffarm_worker.discovery.findings import files_left_out
from tffarm_worker.discovery.search import Search

OP = '#include "tensorflow/core/framework/op.h"\nREGISTER_OP("{}");\n'
NEEDS_F = ObjectSymbols(undefined={"_Z1fv"})
DEFINES_F = ObjectSymbols(strong={"_Z1fv"})
CALLER = OP.format("A") + "int i = f();\n"
F = "int f() { return 1; }\n"


@pytest.fixture
def search(tree, survey):
    """Return a function that searches files, each given as its text and what compiling it yields."""

    def run(files, headers=None):
        found = survey({path: text for path, (text, _) in files.items()} | (headers or {}))
        result = Search(tree, found, lambda paths: {path: files[path][1] for path in paths}, "malloc".__eq__).run()
        return result, [finding.message for finding in files_left_out(result, found)]

    return run


@pytest.mark.parametrize(
    ("symbol", "text", "count"),
    [
        ("_ZN4MyOp7ComputeEv", "struct MyOp { int Compute() { return N; } };", 2),
        ("_ZN4MyOp7ComputeEv", "struct MyOp { int Compute() { return 1; } }; int other() { return N; }", 1),
        ("_ZN2ns6kernelIfEEvPT_", "namespace ns { template <class T> void kernel(T* x) { *x = N; } }", 2),
        ("_ZN1FIifEclEv", "template <class D, class T> struct F {}; template <class T> struct F<int, T> { N };", 2),
        ("_ZN10tensorflow6Tensor4flatEv", "namespace own { struct Tensor { int rank = N; }; }", 1),
    ],
)
@pytest.mark.parametrize("is_in_a_header", [False, True])
def test_copies_of_an_op_are_split_if_the_linker_would_mix_them(search, symbol, text, count, is_in_a_header):
    texts = {name: text.replace("N", str(number)) for number, name in enumerate("ab")}
    files = {
        f"{name}/op.cc": (OP.format(name) + ('#include "k.h"' if is_in_a_header else own), ObjectSymbols(weak={symbol}))
        for name, own in texts.items()
    }
    result, _ = search(files, {f"{name}/k.h": own for name, own in texts.items()})
    assert len(result.libraries) == count


def test_ops_that_each_add_to_a_shared_template_stay_together(search):
    symbols = ObjectSymbols(weak={"_ZN1FIiE1gEv"})
    text = '#include "f.h"\ntemplate <> struct F<%s> { %s g(); };'
    files = {f"{name}.cc": (OP.format(name) + text % (name, name), symbols) for name in ("float", "long")}
    result, _ = search(files, {"f.h": "template <class T> struct F { T g() {} };"})
    assert len(result.libraries) == 1


@pytest.mark.parametrize(
    ("other", "errors"), [("tests/stub.cc", ["a/f.cc"]), ("b/f.cc", ["a/f.cc"]), ("a/posix.cc", [])]
)
def test_no_stub_or_far_copy_stands_in_for_a_helper_that_does_not_compile(search, other, errors):
    result, _ = search({"a/op.cc": (CALLER, NEEDS_F), "a/f.cc": (F, "error"), other: (F, DEFINES_F)})
    assert list(result.errors) == errors


@pytest.mark.parametrize(("code", "errors"), [("int j = f();", []), (F, ["torch.cc"])])
def test_a_binding_is_blamed_for_a_missing_symbol_only_if_it_defines_it(search, code, errors):
    result, _ = search({"op.cc": (CALLER, NEEDS_F), "torch.cc": (f"#include <torch/extension.h>\n{code}", "error")})
    assert (list(result.errors), result.unresolved) == (errors, {"_Z1fv"})


def test_a_copy_that_was_passed_over_is_named_as_such(search):
    _, messages = search({"op.cc": (CALLER, NEEDS_F), "f.cc": (F, DEFINES_F), "f2.cc": (F, DEFINES_F)})
    assert messages == ["Left out, since a file that was chosen defines some of the same as each of these: f2.cc."]


def test_a_source_that_an_op_includes_is_neither_compiled_nor_said_to_be_left_out(search):
    op = OP.format("A") + '#include "part.cc"\n'
    result, messages = search({"op.cc": (op, ObjectSymbols()), "part.cc": ("", "error"), "f.cc": (F, DEFINES_F)})
    assert ([sorted(library.files) for library in result.libraries], messages) == ([["f.cc", "op.cc"]], [])
