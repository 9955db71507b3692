import shlex
import shutil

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
