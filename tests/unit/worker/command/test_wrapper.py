"""The compiler wrapper as it is shipped to a sandbox, with scripts in place of clang and nvcc."""

import json
import shlex
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from tests.harness.driver_configs import CUDA, in_order
from tffarm_worker.command.wrapper import entry_point
from tffarm_worker.command.wrapper.events import Event, parse_events
from tffarm_worker.command.wrapper.invocation import Source, parse_invocation
from tffarm_worker.command.wrapper.layout import LAYOUT_FILE, Layout
from tffarm_worker.toolchain.installation import driver_files

# It logs each command on a line, with the words of its response file.
_TOOL = """#!/bin/sh
for word; do case $word in @*|-Xcompiler=@*) tr '\\n' ' ' < "${word#*@}";; *) printf '%s ' "$word";; esac; done >> LOG
echo >> LOG
"""
FOREIGN = "/home/ada/lib/site-packages/tensorflow"


class Wrapper:
    def __init__(self, folder):
        self.folder = folder
        for name in ("clang", "nvcc"):
            (folder / name).write_text(_TOOL.replace("LOG", str(folder / "log")))
            (folder / name).chmod(0o755)
        clang, cuda = replace(CUDA.clang, program=str(folder / "clang")), replace(CUDA.cuda, programs=str(folder))
        layout = Layout(sources=str(folder), usr="/usr", tensorflow_headers="/tf/include", events=f"{folder}/events")
        file = Path(entry_point.__file__)
        texts = driver_files(replace(CUDA, clang=clang, cuda=cuda), file, file.parent)
        for name, text in (texts | {LAYOUT_FILE: json.dumps(asdict(layout))}).items():
            (folder / "driver" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "driver" / name).write_text(text)
        (folder / "events").touch()

    def __call__(self, line):
        """Run a command line with a Python that has no packages, and return the commands that it ran."""
        subprocess.run([sys.executable, "-IS", "driver", *shlex.split(line)], cwd=self.folder, check=True)
        return [shlex.split(command) for command in (self.folder / "log").read_text().splitlines()]

    def told(self, kind):
        return [one.subject for one in parse_events((self.folder / "events").read_bytes()) if one.kind == kind]


@pytest.fixture
def wrapper(tmp_path):
    return Wrapper(tmp_path)


@pytest.mark.parametrize(
    ("line", "action", "sources"),
    [
        ("gcc --version", "query", []),
        ("gcc -print-file-name=libc.a", "query", []),
        ("gcc -MM a.c b.cc", "compile", [("a.c", "c"), ("b.cc", "none")]),
        ("g++ -shared a.c a.h b.o", "link", [("a.c", "c++")]),
        ("g++ -c all.h", "compile", [("all.h", "c++-header")]),
        ("gcc -x c++ a.inc -x none b.lo", "link", [("a.inc", "c++")]),
        ("gcc -E -dM -", "compile", [("-", "c")]),
        ("gcc -B /conda/compiler_compat -c a.c", "compile", [("a.c", "c")]),
        ("nvcc a.cc b.o -x cu --shared", "link", [("a.cc", "cu")]),
        ("nvcc -v --keep --keep-dir tmp a.cu", "link", [("a.cu", "none")]),
        ("nvcc --device-c a.cu", "compile", [("a.cu", "none")]),
        ("nvcc --device-link a.o", "device-link", []),
        ("nvcc --lib a.cu", "archive", [("a.cu", "none")]),
    ],
)
def test_a_command_line_says_what_to_do_with_which_sources(line, action, sources):
    program, *arguments = line.split()

    invocation = parse_invocation(program, arguments)

    assert (invocation.action, invocation.sources) == (action, [Source(*source) for source in sources])
    assert not invocation.has("tmp", "/conda/compiler_compat", "a.h")


def test_one_call_compiles_each_source_and_links_them(wrapper):
    first, second, link = wrapper(f"g++ -shared a.cc b.cc -o op.so -DX -L{FOREIGN} -l:libtensorflow_framework.so.1 -lz")

    assert in_order(first, "-DX", "-c", "a.cc")
    assert in_order(link, first[first.index("-o") + 1], second[second.index("-o") + 1], "-lz", "-o", "op.so")
    assert [word for word in link if "tensorflow_" in word] == ["-l:libtensorflow_framework.so.2"]
    assert wrapper.told("linked-library") == ["op.so"]
    assert "that library is libtensorflow_framework.so.2" in wrapper.told("flag-overridden")[0]


def test_another_machines_tensorflow_is_replaced_down_to_its_subfolders(wrapper):
    (command,) = wrapper(f"g++ -std=c++11 -c a.cc -I{FOREIGN}/include -I{FOREIGN}/include/external/farmhash")

    assert in_order(command, "/tf/include", "-std=c++17", "-I/tf/include/external/farmhash")
    assert not any(FOREIGN in word for word in command)
    assert set(wrapper.told("path-replaced")) == {f"{FOREIGN} is another machine's TensorFlow. The farm's was used."}


def test_a_vendored_eigen_stays_on_its_side_of_tensorflows(wrapper):
    for name in ("before", "after"):
        (wrapper.folder / name / "Eigen").mkdir(parents=True)

    (command,) = wrapper(f"g++ -c a.cc -Ibefore -I{FOREIGN}/include -Iafter -Iplain")

    assert {"-Ibefore", "-Iplain"} <= set(command)
    assert in_order(command, "/tf/include", "-isystemafter")


def test_a_file_without_tensorflow_keeps_its_standard_and_its_asserts(wrapper):
    (command,) = wrapper("g++ -std=c++11 -c a.cc")

    assert {"-std=c++11", "-UGOOGLE_CUDA"} <= set(command)
    assert not {"-DNDEBUG", "/tf/include"} & set(command)


def test_a_define_with_a_space_in_its_word_meets_the_flag_policy(wrapper):
    (command,) = wrapper(f"g++ -c a.cc -I{FOREIGN}/include '-D _GLIBCXX_USE_CXX11_ABI=0' '-D DIMS=2'")

    assert [word for word in command if "CXX11_ABI" in word or "DIMS" in word] == [
        *("-D_GLIBCXX_USE_CXX11_ABI=1", "-DDIMS=2")
    ]


@pytest.mark.parametrize(
    ("define", "is_on"), [("GOOGLE_CUDA", True), ("GOOGLE_CUDA=1", True), ("GOOGLE_CUDA=0", False)]
)
def test_a_host_file_is_compiled_for_cuda_only_if_the_project_says_so(wrapper, define, is_on):
    (command,) = wrapper(f"g++ -c a.cc -I{FOREIGN}/include -D{define}")

    assert ("-UGOOGLE_CUDA" not in command) == is_on


def test_old_c_may_define_a_variable_in_a_header(wrapper):
    (command,) = wrapper("gcc -c a.c -fno-common")

    assert in_order(command, "-fcommon", "-fno-common")


@pytest.mark.parametrize("is_there", [False, True])
def test_protobuf_is_linked_only_if_there_is_such_a_library(wrapper, is_there):
    (wrapper.folder / ("libprotobuf.a" if is_there else "libother.a")).touch()

    (link,) = wrapper("g++ -shared a.o -o op.so -L. -lprotobuf")

    assert ("-lprotobuf" in link, bool(wrapper.told("flag-overridden"))) == (is_there, not is_there)


def test_a_library_whose_source_does_not_compile_has_failed_too(wrapper):
    (wrapper.folder / "clang").write_text("#!/bin/sh\nexit 1")

    with pytest.raises(subprocess.CalledProcessError):
        wrapper("g++ -shared generated.cc -o op.so")

    assert wrapper.told("failed") == ["generated.cc", "op.so"]


def test_a_probe_keeps_its_werror_and_reports_nothing(wrapper):
    compiling, linking = wrapper("gcc -Werror -march=native conftest.c -o conftest")

    assert "-Werror" in compiling
    assert "-lomp" not in linking
    assert (wrapper.folder / "events").read_text() == ""


def test_nvcc_reads_a_file_of_options_and_lists_dependencies_without_compiling(wrapper):
    (wrapper.folder / "includes.rsp").write_text('-I"with space"')

    (command,) = wrapper("nvcc -M --options-file includes.rsp -ccbin /usr/bin/cc -arch=sm_30 a.cu -o a.d")

    assert in_order(command, "-Iwith space", "-M", "-o", "a.d", "a.cu")
    assert not {"-c", "/usr/bin/cc", "-arch=sm_30"} & set(command)
    assert [text.split()[0] for text in wrapper.told("flag-overridden")] == ["-arch=sm_30"]


def test_only_well_formed_events_are_read():
    lines = [b"\xff", b"[]", b"[" * 100_000, b'{"kind": "failed", "subject": 1, "output": ""}']
    lines.append(rb'{"kind": "failed", "subject": "a\u0000\ud800", "output": ""}')

    assert list(parse_events(b"\n".join(lines))) == [Event("failed", "a?")]
