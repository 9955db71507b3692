"""A project's own wheel, built by real backends and installed by pip."""

from email import message_from_bytes
from zipfile import ZipFile

import pytest
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from tests.harness.farms import EXAMPLES
from tests.harness.ops import build, built, codes, log_of, succeeded
from tests.harness.pythons import tensorflow_python
from tffarm.errors import InvalidInputError

slow = pytest.mark.slow

SCALE = (EXAMPLES / "scale/scale_op.cc").read_text()
MODULE = """\
import os, tensorflow as tf
scale = tf.load_op_library(os.path.join(os.path.dirname(__file__), "_scale.so")).scale
tf.RegisterGradient("Scale")(lambda op, upstream: upstream * op.get_attr("factor"))
"""
PROJECT = '[project]\nname = "scale-pkg"\nversion = "1.2.3"\ndependencies = ["numpy", "tensorflow>=2.4"]\n'
PACKAGE = {"pyproject.toml": PROJECT, "scale.cc": SCALE, "scale_pkg/__init__.py": MODULE}
GRADIENT = """
import tensorflow as tf, scale_pkg
x = tf.constant([1.0, -2.0])
with tf.GradientTape() as tape:
    tape.watch(x)
    y = scale_pkg.scale(x, factor=4.0) * x
print(tape.gradient(y, x).numpy().tolist())
"""
WHEEL = {"wheel": {"distribution": "tensorflow-cpu"}}

EXTENSION = """\
import tensorflow as tf
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Plain(build_ext):
    def get_ext_filename(self, name):
        return name.replace(".", "/") + ".so"

flags = ["-std=c++11", *tf.sysconfig.get_compile_flags()]
op = Extension("scale_pkg._scale", ["scale.cc"], extra_compile_args=flags)
setup(name="scale-pkg", version="1.2.3", packages=["scale_pkg"], ext_modules=[op], cmdclass={"build_ext": Plain})
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.20)
project(scale CXX)
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import tensorflow as t; print(t.sysconfig.get_include(), end='')"
                OUTPUT_VARIABLE TF_INCLUDE)
add_library(_scale MODULE scale.cc)
set_target_properties(_scale PROPERTIES PREFIX "")
target_include_directories(_scale PRIVATE ${TF_INCLUDE})
install(TARGETS _scale DESTINATION scale_pkg)
"""


def backend(requirement, name):
    return f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{name}"\n{PROJECT}'


BACKENDS = {
    "a setuptools extension": {"setup.py": EXTENSION, "scale.cc": SCALE, "scale_pkg/__init__.py": MODULE},
    "scikit-build": PACKAGE
    | {"pyproject.toml": backend("scikit-build-core", "scikit_build_core.build"), "CMakeLists.txt": CMAKE},
    "hatchling, which ships no ignored file": {
        "pyproject.toml": backend("hatchling", "hatchling.build"),
        ".gitignore": "*.so\n",
        "cc/scale.cc": SCALE,
        "src/scale_pkg/__init__.py": MODULE,
    },
    "flit": PACKAGE | {"pyproject.toml": backend("flit_core>=3.4", "flit_core.buildapi") + 'description = "An op"\n'},
    "poetry": PACKAGE | {"pyproject.toml": backend("poetry-core", "poetry.core.masonry.api")},
}


@pytest.fixture(scope="module")
def package(farm):
    return built(farm, PACKAGE, **WHEEL)


def members(farm, result, folder):
    with ZipFile(farm.client.download(result.artifacts[0], folder)) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist()}


def test_the_wheel_is_the_project_s_own_and_names_its_target(farm, package, tmp_path):
    name, version, _, tags = parse_wheel_filename(package.artifacts[0].name)
    files = members(farm, package, tmp_path)

    assert (name, str(version)) == ("scale-pkg", "1.2.3+tf2.19.1.cpu")
    assert tags <= set(sys_tags())
    assert all(tag.platform.startswith("manylinux") for tag in tags)
    assert [name for name in files if ".dist-info" not in name] == ["scale_pkg/__init__.py", "scale_pkg/_scale.so"]
    metadata = message_from_bytes(files[f"scale_pkg-{version}.dist-info/METADATA"])
    assert metadata.get_all("Requires-Dist") == ["tensorflow-cpu==2.19.1", "numpy"]


def test_pip_installs_it_from_the_index_and_its_gradient_works(farm, package, environment):
    succeeded(farm.client.wheels([package])[0])
    clean = environment(tensorflow_python("2.19.1"))

    installed = clean.install("--index-url", f"{farm.url}/simple/", "scale-pkg", "tensorflow-cpu==2.19.1")

    assert installed.returncode == 0, installed.stderr
    assert clean.run(GRADIENT).stdout == "[8.0, -16.0]\n"


def test_the_tests_import_the_installed_wheel_and_a_changed_test_builds_nothing_again(farm, package):
    test = "import scale_pkg\nassert 'site-packages' in scale_pkg.__file__, scale_pkg.__file__\n"
    first = build(farm, PACKAGE | {"test_it.py": "assert False"}, **WHEEL, test_command="python test_it.py")
    assert first.failure.kind == "test"

    result = built(farm, PACKAGE | {"test_it.py": test}, **WHEEL, test_command="python test_it.py")

    assert result.evidence == "tested"
    assert result.artifacts[0].sha256 == package.artifacts[0].sha256
    assert "compile" not in {step.name for step in first.steps}
    assert not {"compile", "backend"} & {step.name for step in result.steps}


@slow
@pytest.mark.parametrize("packages", ['["scale_pkg"]', '["scale_pkg", "scale_pkg.tests"]'], ids=["left out", "shipped"])
def test_the_tests_inside_a_package_are_found_and_import_the_wheel(farm, package, packages):
    test = """\
import unittest
from .. import __file__ as path
class Inside(unittest.TestCase):
    def test_it(self):
        self.assertIn("site-packages", path)
"""
    files = PACKAGE | {"scale_pkg/tests/__init__.py": "", "scale_pkg/tests/test_inside.py": test}
    files["pyproject.toml"] += f'optional-dependencies.test = ["pytest"]\n[tool.setuptools]\npackages = {packages}\n'

    result = built(farm, files, **WHEEL, test_command="python -m unittest && pytest", test_requires=[".[test]"])

    assert "Ran 1 test" in log_of(farm, result)
    assert "1 passed" in log_of(farm, result)


@slow
def test_the_wheel_has_the_files_of_today_and_those_that_git_would_list(farm, package, tmp_path):
    system = '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\nbuild-backend = "setuptools.build_meta"\n'
    files = PACKAGE | {"scale_pkg/table.json": "[]", "build/lib/scale_pkg/__init__.py": "stale = True"}
    files["pyproject.toml"] = f'{system}{PROJECT}[tool.setuptools]\npackages = ["scale_pkg"]\n'

    shipped = members(farm, built(farm, files, **WHEEL), tmp_path)

    assert (shipped["scale_pkg/table.json"], shipped["scale_pkg/__init__.py"]) == (b"[]", MODULE.encode())


@slow
def test_a_setup_py_may_import_its_package_and_that_may_name_its_library_as_an_extension(farm, tmp_path):
    module = MODULE.replace('"_scale.so"', '"_scale" + __import__("sysconfig").get_config_var("EXT_SUFFIX")')
    setup = 'import scale_pkg, setuptools\nsetuptools.setup(name="scale-pkg", version="1", packages=["scale_pkg"])'

    result = built(farm, {"setup.py": setup, "scale.cc": SCALE, "scale_pkg/__init__.py": module}, **WHEEL)

    assert "-cp39-cp39-" in result.artifacts[0].name
    assert "scale_pkg/_scale.cpython-39-x86_64-linux-gnu.so" in members(farm, result, tmp_path)


def test_a_package_that_cannot_be_imported_fails_although_its_library_loads(farm, package):
    result = build(farm, PACKAGE | {"scale_pkg/__init__.py": f"{MODULE}tf.contrib\n"}, **WHEEL)

    assert result.failure.kind == "load"
    assert "`import scale_pkg` failed" in result.failure.message
    assert "has no attribute 'contrib'" in result.failure.message


@slow
@pytest.mark.parametrize("name", BACKENDS)
def test_each_backend_gives_a_wheel_whose_gradient_works(farm, name):
    result = built(farm, BACKENDS[name] | {"test_it.py": GRADIENT}, **WHEEL, test_command="python test_it.py")

    assert result.artifacts[0].name.startswith("scale_pkg-1.2.3+tf2.19.1.cpu-py3-none-manylinux")
    assert "[8.0, -16.0]" in log_of(farm, result)


@slow
def test_the_libraries_of_a_command_go_into_the_wheel(farm, tmp_path):
    command = "g++ -shared -fPIC scale.cc -o scale_pkg/_scale.so"

    assert "scale_pkg/_scale.so" in members(farm, built(farm, PACKAGE, **WHEEL, command=command), tmp_path)


@slow
@pytest.mark.parametrize(
    ("target", "ending", "evidence"),
    [
        ({"cuda": "12.4", "gpu_architectures": ["sm_80"]}, ".cu124-py3-none-manylinux", "tested on CPU"),
        ({"platform": "macos-arm64"}, "-py3-none-macosx_", "link-checked"),
        ({"platform": "linux-aarch64"}, "-py3-none-manylinux", "tested"),
    ],
)
def test_another_target_has_its_own_version_and_tag(farm, target, ending, evidence):
    files = PACKAGE | {"scale.cu.cc": (EXAMPLES / "scale/scale.cu.cc").read_text(), "test_it.py": GRADIENT}

    result = built(farm, files, wheel={}, test_command="python test_it.py", **target)

    assert result.artifacts[0].name.startswith(f"scale_pkg-1.2.3+tf2.19.1{ending}")
    assert result.artifacts[0].name.endswith(f"_{result.target.platform.partition('-')[2]}.whl")
    assert result.evidence == evidence


@slow
def test_a_changed_wheel_of_a_published_version_gets_a_build_number_so_pip_takes_it(farm, environment):
    project = PACKAGE | {"pyproject.toml": PROJECT.replace("1.2.3", "0.1")}
    edits = [project | {"scale_pkg/__init__.py": f"{MODULE}EDIT = {edit!r}\n"} for edit in "abba"]

    wheels = [succeeded(farm.client.wheels([built(farm, files, **WHEEL)])[0]) for files in edits]

    assert [parse_wheel_filename(wheel.artifacts[0].name)[2] for wheel in wheels] == [(), (1, ""), (1, ""), (2, "")]
    clean = environment(tensorflow_python("2.19.1"))
    assert clean.install("--index-url", f"{farm.url}/simple/", "scale-pkg==0.1").returncode == 0
    assert clean.run("import scale_pkg; print(scale_pkg.EDIT)").stdout == "a\n"


@slow
def test_a_backend_that_fails_is_quoted(farm):
    result = build(farm, {"setup.py": "open('VERSION')", "scale.cc": SCALE}, **WHEEL)

    assert result.failure.kind == "compile"
    assert "No such file or directory: 'VERSION'" in result.failure.message


@slow
def test_a_module_that_the_package_does_not_require_is_named(farm, package):
    result = build(farm, PACKAGE | {"scale_pkg/__init__.py": f"import yaml\n{MODULE}"}, **WHEEL)

    assert codes(result.failure.findings) == ["module-not-found"]


def test_a_package_s_wheel_is_published_only_as_it_is(farm, package):
    with pytest.raises(InvalidInputError, match="published as it is"):
        farm.client.wheels([package], name="other")
