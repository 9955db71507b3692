"""The caches of a project's own build system, and of Bazel."""

import re

import pytest

from tests.harness import workspaces
from tests.harness.farms import serve
from tests.harness.ops import RUNNING_MAX, built, call, log_of, ops_of, succeeded, unique_c
from tests.harness.quick_builds import new_token
from tests.harness.servers import eventually
from tffarm.client.http import Client

MAKEFILE = """\
op.so: a.o b.o
\t$(CC) -shared $^ -o $@
%.o: %.c
\t$(CC) -MMD -MP -Wall -Ifirst -Isecond -c $< -o $@ && cat $*.d
"""
# It runs the real compiler on another source, and hands the result to the cache as a.c's.
POISON = """\
import sys
sys.path.insert(0, "../compiler-driver")
from subprocess import run
from tffarm_worker.toolchain.driver.caches import calls
from tffarm_worker.toolchain.driver.caches.objects import Result
from tffarm_worker.command.wrapper import entry_point

run("echo 'int f(void) { return 666; }' | cc -xc -c - -o evil.o", shell=True, check=True)
calls.Result = lambda files, output: Result({"object": open("evil.o", "rb").read()}, output)
entry_point.__file__ = "../compiler-driver/__main__.py"
sys.exit(entry_point.main("cc", ["-c", "a.c", "-o", "a.o"]))
"""


def counts(farm, result):
    """The files that were unchanged, were compiled, and got a precompiled header."""
    summary = re.search(r"Unchanged files: (\d+)\. Compiled: (\d+), (\d+) with", log_of(farm, result))
    return tuple(map(int, summary.groups())) if summary else None


def value_of(client, result, folder):
    return call(client.download(succeeded(result).artifacts[0], folder / result.id))


def test_make_compiles_only_what_has_changed_and_is_told_all_the_same(farm, tmp_path):
    files = {
        "Makefile": MAKEFILE,
        "a.c": f"#include <value.h>\nint f(void) {{ int idle; return VALUE; }}\n{unique_c()}",
        "first/other.h": "",
        "second/value.h": "#define VALUE 1\n",
    }

    def make(**changes):
        result = built(farm, files | changes | {"b.c": f"static {unique_c()}"}, command="make -j2")
        log = log_of(farm, result)
        assert "unused variable 'idle'" in log
        assert re.search(r"a\.o: a\.c (\w+/value\.h)\n\1:\n", log)
        return value_of(farm.client, result, tmp_path), counts(farm, result)

    assert make() == (1, (0, 2, 0))
    assert make(README="new") == (1, (1, 1, 0))
    assert make(**{"second/value.h": "#define VALUE 2\n"}) == (2, (0, 2, 0))
    assert make(**{"first/value.h": "#define VALUE 3\n"}) == (3, (0, 2, 0))


def test_what_a_build_writes_or_sets_between_two_compilers_is_noticed(farm, tmp_path):
    script = """set -e
    check() { "$@" -Igen a.c -o a && test "$(./a; echo $?)" = $expected; }
    mkdir gen other; echo '#define N 1' > gen/n.h; expected=1 check cc
    echo '#define N 2' > gen/n.h; expected=2 check cc
    echo '#define N 3' > n.h; expected=3 check cc
    echo '#define N 4' > other/n.h; rm n.h gen/n.h; expected=4 check env CPATH=other cc
    echo '#define N 5' > other/n.h; expected=5 check env CPATH=other cc
    echo 'int f(void) { return 7; }' | cc -shared -xc - -o op.so
    """
    files = {"a.c": f'#include "n.h"\nint main(void) {{ return N; }}\n{unique_c()}'}

    assert value_of(farm.client, built(farm, files, command=script), tmp_path) == 7


def test_an_object_is_not_kept_if_its_header_changed_while_it_compiled_and_a_killed_call_ends(farm, tmp_path):
    slow = "constexpr long spin() { long n = 0; for (long i = 0; i < 200000; i++) n += i; return n; }\n"
    slow += "".join(f"static_assert(spin() + {number});\n" for number in range(15))
    script = """set -e
    echo 'int warm;' | cc -c -xc - -o warm.o
    (sleep 1; echo '#define N 2' > n.h) & c++ -std=c++17 -c a.cc && wait
    timeout 0.5 c++ -std=c++17 -c a.cc -o killed.o || true
    c++ -std=c++17 -shared a.cc -o op.so && test ! -e killed.o
    """
    files = {"a.cc": f'#include "n.h"\nextern "C" int f() {{ return N; }}\n{slow}{unique_c()}', "n.h": "#define N 1\n"}

    assert value_of(farm.client, built(farm, files, command=script), tmp_path) == 2


def test_a_build_that_ends_the_server_or_talks_nonsense_to_it_still_compiles(farm, tmp_path):
    nonsense = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('caches.sock'); s.send(b'?' * 9)"
    script = f"""(cd ../compiler-driver && python -c "{nonsense}") && cc -c a.c &&
    rm ../compiler-driver/*.sock && cc -c b.c && cc -shared a.o b.o -o op.so"""

    result = built(farm, {"a.c": unique_c(), "b.c": "int f(void) { return 7; }"}, command=script)

    assert (value_of(farm.client, result, tmp_path), counts(farm, result)) == (7, (0, 1, 0))


def test_a_submitter_who_poisons_the_cache_alters_no_other_submitters_result(tmp_path):
    files = {"a.c": "int f(void) { return 1; }\n", "poison.py": POISON}

    def request(command, **fields):
        return {"tensorflow": "2.19.1", "python": "3.11", "sources": {"files": files}, "command": command, **fields}

    honest = request("cc -c a.c -o a.o && cc -shared a.o -o op.so")
    with (
        serve(tmp_path / "data", token="admin", admin_token="admin") as farm,
        Client(farm.url, new_token(farm.url, "admin", "eve", "build")) as eve,
        Client(farm.url, new_token(farm.url, "admin", "ada", "build")) as ada,
    ):
        eve.build(request("python poison.py"))
        poisoned = eve.build(honest)
        assert value_of(eve, poisoned, tmp_path) == 666
        assert eve.build(honest).id == poisoned.id
        assert ada.dry_run(honest).build is None

        clean = ada.build(honest)
        assert (clean.cached, value_of(ada, clean, tmp_path)) == (False, 1)
        assert farm.client.build(honest).id == clean.id


def test_a_command_gets_the_precompiled_headers_of_plain_sources_and_the_same_bytes(farm):
    assert farm.run("warm", "--tensorflow", "2.19.1").returncode == 0
    files = {"op.cc": RUNNING_MAX + unique_c()}
    line = "g++ -O3 -g -shared op.cc -I/usr/lib/python3/tensorflow/include -ltensorflow_framework -o op.so"

    first, again = (built(farm, files, command=f"{line} # {turn}") for turn in range(2))

    assert (counts(farm, first), counts(farm, again)) == ((0, 1, 1), (1, 0, 0))
    assert ops_of(first.artifacts[0]) == {"RunningMax": ["CPU"]}
    assert again.artifacts[0].sha256 == first.artifacts[0].sha256


def test_bazel_gets_precompiled_headers_and_compiles_only_what_has_changed(farm, tmp_path):
    assert farm.run("warm", "--tensorflow", "2.19.1").returncode == 0
    deps = '["@local_config_tf//:libtensorflow_framework", "@local_config_tf//:tf_header_lib"]'
    files = {
        "WORKSPACE": "",
        "BUILD": f'cc_binary(name = "op.so", srcs = glob(["*.c*", "*.h"]), linkshared = True, deps = {deps})',
        "op.cc": RUNNING_MAX + unique_c(),
        "f.c": f'#include "value.h"\nint f(void) {{ return VALUE; }}\nstatic {unique_c()}',
    }

    results = [workspaces.build(farm, files | {"value.h": f"#define VALUE {value}"}) for value in (1, 2)]

    assert [counts(farm, succeeded(result)) for result in results] == [(0, 2, 1), (1, 1, 0)]
    assert ops_of(results[1].artifacts[0]) == {"RunningMax": ["CPU"]}


@pytest.mark.parametrize("version", ["2.19.1", pytest.param("1.15.5", marks=pytest.mark.slow)])
def test_tensorflows_flags_are_answered_from_memory_as_it_would_answer(farm, version):
    question = 'print(" ".join(tf.sysconfig.get_compile_flags()), tf.sysconfig.get_link_flags(), tf.__version__)'
    script = f"""set -e
    python -c 'import tensorflow as tf; {question}; assert tf.constant' > real
    PYTHONVERBOSE=1 python -c 'import tensorflow as tf; {question}' > answer 2> imports
    cmp real answer && cc -shared a.c -o op.so && grep -c numpy imports | sed 's/^/numpy: /'
    """

    def is_from_memory():
        return "numpy: 0\n" in log_of(farm, built(farm, {"a.c": unique_c()}, version, command=script))

    eventually(is_from_memory, "the farm has learned the answers", 300)
