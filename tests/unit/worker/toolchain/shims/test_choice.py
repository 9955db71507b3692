"""Which shims a tree gets, against a miniature release."""

from contextlib import closing

import pytest

from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.toolchain.shims.choice import choose_shims

STATUS = "absl/status/status.h"
KERNEL = "tensorflow/core/framework/op_kernel.h"
ANNOTATIONS = "tensorflow/core/platform/thread_annotations.h"
BOUNDS, OLD_BOUNDS = "tensorflow/core/framework/bounds_check.h", "tensorflow/core/kernels/bounds_check.h"
HEADERS = {
    STATUS: "// Status OK() is gone.\nclass Status final {\n  int rep_;\n};\nint after;\n",
    KERNEL: "class OpKernel;\nclass OpKernel {\n};\n",
    ANNOTATIONS: "#ifndef GUARD\n#endif\n",
    BOUNDS: "",
    "xla/stream_executor/stream.h": '#include "xla/layout.h"\n',
    "xla/layout.h": '#include "llvm/ADT/ArrayRef.h"\n',
}
USES_OK = "auto ok = Status::OK();\n"


@pytest.fixture
def choose(tmp_path):
    def choose(files, headers=None, has_cuda=False):
        release = UnpackedRelease("tensorflow", "2.19.1", tmp_path)
        for name, text in (HEADERS | (headers or {})).items():
            (release.include_dir / name).parent.mkdir(parents=True, exist_ok=True)
            (release.include_dir / name).write_text(text)
        with closing(SourceTree(TreeLimits(unpacked_bytes=10**7, files=10))) as tree:
            read_inline(files if isinstance(files, dict) else {"op.cc": files}, tree)
            return choose_shims(tree, release, has_cuda=has_cuda)

    return choose


def is_empty(choice):
    return not (choice.changed or choice.forwarded or choice.cub_folders or choice.needs_llvm or choice.note())


@pytest.mark.parametrize(
    "source",
    [
        f'#include "{BOUNDS}"\nauto ok = Status();',
        f'// Status::OK()\n/* #include "{OLD_BOUNDS}"\n*/ auto a = "GUARDED_BY(x)", b = R"x(" Status::OK() )x";',
        '#include "tensorflow/core/kernels/never_was.h"\n#include "gpu/cub/cub.cuh"',
        '#include "third_party/absl/../absl/status/status.h"',
    ],
    ids=["modern", "comments and literals", "nowhere to forward", "climbing path"],
)
def test_sources_that_use_nothing_old_get_nothing(choose, source):
    assert is_empty(choose(source))


@pytest.mark.parametrize(
    "files",
    [
        {"op.cc": "int x GUARDED_BY(mu);", "compat.h": "#define GUARDED_BY(x)"},
        {"op.cc": "#if !defined(GUARDED_BY)\nint x;\n#else\nint x GUARDED_BY(mu);\n#endif"},
        {"op.cc": "static bool IsLegacyScalar(const Shape& s);\nbool b = IsLegacyScalar(s);"},
        {"op.cc": "StatusOr<bool> IsLegacyScalar(const Shape& s);"},
        {"op.cc": "void** IsLegacyScalar(const Shape& s);"},
        {"op.cc": "using mine::IsLegacyScalar;\nbool b = IsLegacyScalar(s);"},
        {"op.cc": f'#if __has_include("{OLD_BOUNDS}")\n#include "{OLD_BOUNDS}"\n#endif'},
        {"op.cc": f'#include "{OLD_BOUNDS}"', f"compat/{OLD_BOUNDS}": ""},
    ],
)
def test_a_project_that_looks_after_a_name_itself_gets_no_shim_for_it(choose, files):
    assert is_empty(choose(files))


@pytest.mark.parametrize(
    "before", ["return ", "a && ", "op->", "op-> ", "a > ", "not ", "a or ", "#endif\n", "#define IS_ONE "]
)
def test_a_call_is_not_taken_for_a_declaration(choose, before):
    assert list(choose(f"{before}IsLegacyScalar(s)").changed) == [KERNEL]


def test_files_that_are_not_compiled_with_tensorflow_withhold_nothing(choose):
    files = {
        "op.cc": '#include "../src/base.h"\nint x GUARDED_BY(mu) = IsLegacyScalar(s);',
        "src/base.h": f'#include "{KERNEL}"\n#include "{ANNOTATIONS}"',
        "vendor/absl/base/thread_annotations.h": "#define GUARDED_BY(x)",
        "torch/binding.cc": "bool IsLegacyScalar(const Shape& s);",
    }

    choice = choose(files)

    assert set(choice.changed) == {KERNEL, ANNOTATIONS}
    assert choice.note().message.endswith("lacks: IsLegacyScalar() (op.cc:2), GUARDED_BY (op.cc:2).")


@pytest.mark.parametrize(("header", "path"), [("../lib/own.h", "lib/own.h"), ("lib/own.h", "src/lib/own.h.in")])
def test_a_header_that_an_op_includes_withholds_a_name(choose, header, path):
    op = f'#include "{KERNEL}"\n#include "{header}"\nint x GUARDED_BY(mu);'

    assert is_empty(choose({"ops/op.cc": op, path: "#define GUARDED_BY(x)"}))


def test_the_releases_headers_decide_and_not_its_version(choose):
    has_it = {"tensorflow/core/platform/status.h": "class Status {\n  static Status OK();\n};\n", OLD_BOUNDS: ""}

    assert is_empty(choose(f'#include "{OLD_BOUNDS}"\n{USES_OK}', has_it))


def test_a_member_goes_at_the_end_of_its_class_and_later_lines_keep_their_numbers(choose):
    text = choose(f"{USES_OK}Status s(error::INTERNAL, text);").changed[STATUS]

    assert text.index("int rep_;") < text.index("static Status OK()") < text.index("Status(Code code")
    assert text.count("#line 4\n") == 2
    assert text.endswith("#line 4\n};\nint after;\n")


def test_the_note_names_each_use_and_its_modern_spelling(choose):
    note = choose(f'\ufeff#include "{OLD_BOUNDS}"\r\n/* é\r\n*/ {USES_OK}').note()

    assert (note.code, note.severity) == ("compatibility-supplied", "note")
    assert note.message.endswith(f"2.19.1 lacks: {OLD_BOUNDS} (op.cc:1), Status::OK() (op.cc:3).")
    assert f"{OLD_BOUNDS} with {BOUNDS}; Status::OK() with Status()" in note.fix


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ("#ifndef OP_H\n#define OP_H", "(op.cc:3)"),
        ("#if TF_MAJOR_VERSION * 1000L + TF_MINOR_VERSION >= 2016", "(op.cc:2)"),
        ("#if TF_MAJOR_VERSION == 2 && \\\n  TF_MINOR_VERSION >= 16\n#else", None),
        ("#if MINE\n#elif !defined(GOOGLE_CUDA) || MINE\n#else", None),
        ("#if GOOGLE_CUDA\n#if 1", None),
        ("#if 0\n#if 1\n#endif\n#else", "(op.cc:5)"),
        (f'#if __has_include("{BOUNDS}")\n#else', None),
        ("#if MY_VERSION < 2011", "(op.cc:2, if its #if holds)"),
        ("#if 9 ** 9 ** 9 ? f(", "(op.cc:2, if its #if holds)"),
        ("#endif\n#else", "(op.cc:3)"),
    ],
)
def test_the_note_leaves_out_branches_that_are_not_compiled(choose, before, said):
    choice = choose(f"{before}\n{USES_OK}#endif")

    assert STATUS in choice.changed
    assert said in choice.note().message if said else not choice.note()


def test_the_note_covers_only_the_compiled_files_and_their_headers(choose):
    choice = choose({"op.cc": '#include "lib/a.h"', "lib/a.h": USES_OK, "op_test.cc": "int x GUARDED_BY(mu);"})

    assert choice.note(["op.cc"]).message.endswith("lacks: Status::OK() (lib/a.h:1).")
    assert "GUARDED_BY" in choice.note().message


def test_a_projects_own_status_class_is_not_reported_as_tensorflows(choose):
    choice = choose(f"struct Status {{ static Status OK(); }};\n{USES_OK}")

    assert (list(choice.changed), choice.note()) == ([STATUS], None)


def test_cuda_paths_lead_to_the_toolkit_and_its_libraries(choose):
    source = '#include "external/cub_archive/cub/cub.cuh"\n#include "third_party/gpus/cudnn/cudnn.h"'

    choice = choose(source, has_cuda=True)

    assert choice.cub_folders == {"external/cub_archive/cub/"}
    assert choice.forwarded == {"third_party/gpus/cudnn/cudnn.h": "cudnn.h"}


def test_llvm_is_needed_only_by_sources_that_reach_it_and_lack_it(choose):
    stream = '#include "tensorflow/stream_executor/stream.h"'

    assert choose(stream).needs_llvm
    assert not choose(f'#include "{KERNEL}"').needs_llvm
    assert not choose({"op.cc": stream, "vendored/llvm/ADT/ArrayRef.h": ""}).needs_llvm
