import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.harness.farms import EXAMPLES
from tests.harness.pythons import programs

JDK = "openjdk 21.*"


@pytest.fixture
def example(tmp_path):
    return lambda name: shutil.copytree(EXAMPLES / name, tmp_path / name)


def test_c_links_through_pkg_config_and_runs_a_custom_op(farm, shell, example):
    folder = example("c")
    farm.client.download(farm.client.build({"tensorflow": "2.19.1"}, EXAMPLES / "running_max").artifacts[0], folder)
    assert shell("make && ./run_op ./running_max.so", cwd=folder) == "TensorFlow 2.19.1: 3 3 4 4 5"


@pytest.mark.slow
def test_cxx_links_through_cmake_from_a_folder_with_spaces(prefix, shell, example, tmp_path):
    (tmp_path / "my préfix").symlink_to(prefix)
    configure = f"cmake -B build -DCMAKE_PREFIX_PATH={shlex.quote(str(tmp_path / 'my préfix'))}"
    assert shell(f"{configure} && cmake --build build && build/multiply", "cmake", cwd=example("cmake")) == "[17][39]"


def test_ruby_links_through_swig_and_extconf(shell, example):
    command = "ruby extconf.rb && make && ruby -I. add.rb"
    assert shell(command, "ruby", "swig", cwd=example("ruby")) == "TensorFlow 2.19.1: 3.75"


@pytest.mark.slow
def test_the_jvm_links_through_jni(shell, example):
    output = shell("make --silent run", cwd=example("jvm"), JAVA_HOME=programs(JDK) / "lib/jvm")
    assert output == "TensorFlow 2.19.1: [0.25, 0.25, 0.25, 0.25]"


@pytest.mark.slow
def test_rust_links_through_tensorflow_sys_whose_own_download_never_runs(shell, example):
    folder = example("rust")
    # Cargo fetches the crates with this machine's own settings.
    network = {name: value for name, value in os.environ.items() if re.search("SSL_|_PROXY|^CARGO_", name.upper())}
    network.setdefault("CARGO_HOME", Path.home() / ".cargo")
    without_prefix = "! PKG_CONFIG_PATH= cargo build 2> log && grep -o 'pkg-config does not find tensorflow' log"
    assert shell(without_prefix, "rust", cwd=folder, **network)

    output = shell("cargo build --offline && target/debug/square", "rust", cwd=folder, **network)

    assert output == "TensorFlow 2.19.1: [2.25, 4.0, 9.0]"
    assert [*folder.glob("target/debug/build/square-*")]
    assert not [*folder.glob("target/debug/build/tensorflow-sys-*")]


@pytest.mark.slow
def test_go_links_through_cgo(shell, example, tmp_path):
    # This package of Go brings no C compiler, and names none.
    settings = {"CGO_ENABLED": 1, "CC": "gcc", "GOPROXY": "off", "GOPATH": tmp_path / "gopath"}
    output = shell("go build && ./roots", "go-nocgo", cwd=example("go"), **settings)
    assert output == "TensorFlow 2.19.1: [2 3 2.5]"
