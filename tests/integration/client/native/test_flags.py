import json
import os
import shlex
import shutil
import subprocess

import pytest

from tests.harness.farms import EXAMPLES, TFFARM, environment, tffarm
from tests.harness.pythons import evaluate, tensorflow_python
from tffarm.settings import Settings

VERSION = """#include <stdio.h>
#include "tensorflow/c/c_api.h"
int main(void) { puts(TF_Version()); return TF_GetCode(TF_NewStatus()); }
"""


@pytest.mark.parametrize("library", ["tensorflow", "tensorflow_cc", "tensorflow_framework"])
def test_the_flags_are_those_of_pkg_config(prefix, shell, library):
    ours = json.loads(tffarm("flags", "--prefix", prefix, "--library", library, "--json").stdout)
    for kind, flags in ours.items():
        theirs = shell(f"pkg-config --{kind} {library}").replace("/lib/pkgconfig/../..", "")
        assert sorted(flags) == sorted(theirs.split())
    assert tffarm("flags", "--prefix", prefix, "--library", library, "--libs").stdout.split() == ours["libs"]


@pytest.mark.slow
def test_flags_are_quoted_for_a_folder_with_spaces(prefix, shell, tmp_path):
    spaced = shutil.copytree(prefix / "lib", tmp_path / "my préfix/lib", symlinks=True, copy_function=os.link).parent
    (spaced / "include").symlink_to(prefix / "include")
    (tmp_path / "version.c").write_text(VERSION)
    flags = tffarm("flags", "--prefix", "my préfix", cwd=tmp_path).stdout.strip()
    assert f"-L{spaced}/lib" in shlex.split(flags)
    assert shell(f"cc version.c {flags} && ./a.out") == "2.19.1"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "either --prefix"), (["--prefix=.", "--tensorflow=2.19"], "either --prefix"), (["--prefix=."], "has no")],
)
def test_wrong_use_is_refused(arguments, cause, tmp_path):
    run = tffarm("flags", *arguments, cwd=tmp_path)
    assert (run.returncode, run.stdout) == (2, "")
    assert cause in run.stderr


@pytest.mark.parametrize(("wanted", "is_found"), [("2.15", True), ("2.20", False), ("1", False), ("2...<2.19", False)])
def test_cmake_takes_the_package_only_for_a_version_that_it_satisfies(prefix, shell, tmp_path, wanted, is_found):
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.19)\nproject(x NONE)\nfind_package(TensorFlow {wanted} QUIET)\n"
        'file(WRITE found "${TensorFlow_FOUND}")\n'
    )
    shell(f"cmake -B build -DCMAKE_PREFIX_PATH={prefix}", "cmake")
    assert (tmp_path / "found").read_text() == str(int(is_found))


@pytest.mark.slow
def test_a_cmake_project_in_c_alone_links_the_c_api(prefix, shell, tmp_path):
    (tmp_path / "version.c").write_text(VERSION)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(x C)\nfind_package(TensorFlow REQUIRED)\n"
        "add_executable(version version.c)\ntarget_link_libraries(version TensorFlow::tensorflow)\n"
    )
    command = f"cmake -B build -DCMAKE_PREFIX_PATH={prefix} && cmake --build build && build/version"
    assert shell(command, "cmake") == "2.19.1"


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.15.5", "2.19.1"])
def test_a_release_is_fetched_once_and_its_flags_build_an_op_by_hand(farm, shell, tmp_path, version):
    def flags(url):
        variables = environment({"url": url, "tools_dir": Settings().tools_dir}) | {"XDG_CACHE_HOME": str(tmp_path)}
        command = [*TFFARM, "flags", "--tensorflow", version, "--library", "tensorflow_framework"]
        return subprocess.check_output(command, env=variables, text=True, timeout=600).strip()

    assert flags(farm.url) == flags("not-a-farm")
    # With gcc 13, the op would need a newer libstdc++ than Debian 12 gives Python.
    shell(f"c++ -w -shared -fPIC {EXAMPLES}/running_max/running_max.cc {flags(farm.url)} -o op.so", "gxx 12.*")
    assert evaluate(tensorflow_python(version), tmp_path / "op.so", "ops.running_max([1, 3, 2])") == [1, 3, 3]


@pytest.mark.slow
def test_bazel_takes_the_folder_as_a_repository(run_with_bazel):
    assert run_with_bazel(VERSION) == "2.19.1"
