import pytest

from tests.harness.catalogs import MemoryCatalog, finished_build, plan_of, planned
from tests.harness.ops import codes
from tffarm.errors import InvalidInputError
from tffarm.farm.planning.planner import read_plan
from tffarm.farm.planning.wheel import plan_wheels
from tffarm.model.wheel_request import WheelRequest
from tffarm.model.wheels.job import PackedWheel

OP = {"op.cc": "int i;", "pkg/__init__.py": "import tensorflow"}
PROJECT = '[project]\nname = "pkg"\nversion = "1"\n'


@pytest.mark.parametrize(
    "files", [{"pyproject.toml": PROJECT}, {"pyproject.toml": f"\ufeff{PROJECT}"}, {"setup.py": ""}]
)
def test_a_wheel_of_a_package_is_the_package_s_own(files):
    request = planned(OP | files, wheel={})

    assert (request.plan.job.kind, request.warnings) == ("package", [])
    assert read_plan(request.plan.model_dump(mode="json")) == request.plan


@pytest.mark.parametrize(
    ("files", "wheel"), [({}, {}), ({"pyproject.toml": "[tool.ruff]"}, {}), ({"setup.py": ""}, {"name": "other"})]
)
def test_a_loader_wheel_says_that_it_leaves_python_files_out(files, wheel):
    request = planned(OP | files, wheel=wheel)

    assert (request.plan.job.kind, codes(request.warnings)) == ("op", ["python-files-left-out"])


def test_the_backend_is_today_s_and_what_it_compiles_against_is_of_tensorflow_s_day():
    system = '[build-system]\nrequires = ["Scikit_Build_Core", "numpy"]\nbuild-backend = "scikit_build_core.build"\n'

    assert plan_of(OP | {"pyproject.toml": system}, wheel={}).job.backend_spec.newest == (
        "scikit-build-core",
        "setuptools",
    )
    assert plan_of(OP | {"setup.py": ""}, wheel={}).job.backend_spec.newest == ()


@pytest.mark.parametrize(
    ("files", "python"),
    [
        ({"pyproject.toml": PROJECT}, "3.9"),
        ({"pyproject.toml": f'{PROJECT}requires-python = ">=3.10.2"'}, "3.10"),
        ({"setup.py": "setup(python_requires='>=3.11')"}, "3.11"),
    ],
)
def test_the_python_is_the_oldest_that_the_package_accepts(files, python):
    assert plan_of(OP | files, wheel={}).job.environment.python == python


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[project", "not valid TOML"),
        ("[build-system]\nrequires = 3", "`build-system.requires` is not valid"),
        ('[build-system]\nrequires = ["a b"]', "`build-system.requires` is not valid"),
        (f'{PROJECT}requires-python = "<3"', "requires Python <3, and TensorFlow 2.19.1 is for 3.9, 3.10, 3.11"),
    ],
)
def test_a_pyproject_that_cannot_be_built_is_refused_with_the_cause(text, message):
    with pytest.raises(InvalidInputError, match=message):
        plan_of(OP | {"pyproject.toml": text}, wheel={})


def test_other_contents_under_a_published_name_get_the_next_build_number():
    packed, numbers = [], []
    for content in "abba":
        build = finished_build(kind="package", files={"pkg-1+tf2.19.1-py3-none-manylinux_2_17_x86_64.whl": content})
        (plan,) = plan_wheels(MemoryCatalog(builds=[build], packed=packed), WheelRequest(builds=[build.id]))
        packed.append(PackedWheel(build_id="w", platform=plan.target.platform, job=plan.job, sha256=None))
        numbers.append(plan.job.own.number)

    assert numbers == [0, 1, 1, 2]
