"""What a project's wheel says of itself once the farm has written it again."""

from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from tests.harness.catalogs import finished_build
from tests.harness.ops import codes, zip_of
from tffarm.errors import InvalidInputError
from tffarm_worker.packaging.project_wheel import ProjectWheel
from tffarm_worker.project.metadata import describe_target

WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel_of(headers="", name="My.Pkg", **files):
    info = {"METADATA": f"Name: {name}\nVersion: 1.2\n{headers}\nDéjà vu\nFrom here\n", "WHEEL": WHEEL, "RECORD": ""}
    return ProjectWheel(ZipFile(zip_of({f"My.Pkg-1.2.dist-info/{one}": text for one, text in info.items()} | files)))


def described(wheel, folder, version=None, **target):
    warnings, job = [], SimpleNamespace(version=version, distribution="tensorflow")
    describe_target(wheel, job, finished_build(target=target).target, {}, folder, SimpleNamespace(warn=warnings.append))
    return wheel.write(folder), codes(warnings)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({}, "my_pkg-1.2+tf2.19.1-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl"),
        ({"cuda": "12.4", "version": "3+mine"}, "my_pkg-3+mine.tf2.19.1.cu124-py3-none-manylinux2014_x86_64."),
        ({"platform": "macos-arm64"}, "my_pkg-1.2+tf2.19.1-py3-none-macosx_"),
        ({"tensorflow": "1.14.0", "pythons": ["3.5", "3.6"]}, "my_pkg-1.2+tf1.14.0-cp35.cp36-none-manylinux"),
    ],
)
def test_the_file_name_says_what_the_wheel_is_for(tmp_path, change, name):
    assert described(wheel_of(), tmp_path, **change)[0].name.startswith(name)


@pytest.mark.parametrize(
    ("own", "written", "warnings"),
    [
        ([], ["tensorflow==2.19.1"], []),
        (["six", "tensorflow-gpu>=2"], ["tensorflow==2.19.1", "six"], []),
        (["tensorflow[and-cuda]<2.16"], ["tensorflow[and-cuda]==2.19.1"], ["requirement-replaced"]),
        (['tensorflow-gpu; extra == "gpu"'], ["tensorflow==2.19.1", 'tensorflow-gpu; extra == "gpu"'], []),
    ],
)
def test_the_exact_tensorflow_replaces_whichever_the_package_requires(tmp_path, own, written, warnings):
    path, found = described(wheel_of("".join(f"Requires-Dist: {one}\n" for one in own)), tmp_path)

    with ProjectWheel.open(path) as wheel:
        assert (wheel.requirements, found) == (written, warnings)


def test_the_description_and_the_data_folder_survive_a_new_version(tmp_path):
    path, _ = described(wheel_of(**{"My.Pkg-1.2.data/scripts/run": "#!python\n"}), tmp_path)

    with ZipFile(path) as wheel:
        assert wheel.read("my_pkg-1.2+tf2.19.1.dist-info/METADATA").decode().endswith("\n\nDéjà vu\nFrom here\n")
        assert wheel.getinfo("my_pkg-1.2+tf2.19.1.data/scripts/run").external_attr >> 16 & 0o111


def test_a_package_may_not_take_tensorflow_s_name(tmp_path):
    with pytest.raises(InvalidInputError, match="would replace the TensorFlow"):
        described(wheel_of(name="TensorFlow_CPU"), tmp_path)


@pytest.mark.parametrize(("member", "cause"), [("../a.py", "leads outside"), ("b-1.dist-info/METADATA", "exactly one")])
def test_a_wheel_that_pip_would_refuse_is_refused(member, cause):
    with pytest.raises(InvalidInputError, match=cause):
        wheel_of(**{member: ""})
