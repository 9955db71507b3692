"""`tffarm build --against` each kind of real installation, in which the op then computes."""

import json

import pytest

from tests.harness.farms import EXAMPLES
from tests.harness.ops import RUN_IT, RUNNING_MAXIMA
from tests.harness.pythons import conda_python, evaluate, tensorflow_python

pytestmark = pytest.mark.slow


def computes_in(farm, python, output):
    """Return the target of a build for this Python, having checked the op's numbers there."""
    run = farm.run("build", EXAMPLES / "running_max", "--against", python, "--output", output, "--json")
    assert run.returncode == 0, run.stderr
    assert evaluate(python, output / "running_max.so", RUN_IT) == RUNNING_MAXIMA
    return json.loads(run.stdout)["target"]


@pytest.mark.parametrize(("name", "python"), [("1.14.0", "3.6"), ("1.14.0 on 3.7", "3.7")])
def test_1_14_has_an_abi_for_each_python(farm, tmp_path, name, python):
    target = computes_in(farm, tensorflow_python(name), tmp_path)

    assert (target["distribution"], python in target["pythons"]) == ("tensorflow", True)


@pytest.mark.parametrize("version", ["1.4.1", "1.15.5", "2.4.4", "2.10.1"])
def test_every_layout_of_a_wheel_is_known_as_public(farm, tmp_path, version):
    assert computes_in(farm, tensorflow_python(version), tmp_path)["distribution"].startswith("tensorflow")


def test_the_newest_nightly(farm, tmp_path):
    asked = {"tensorflow": "nightly", "distribution": "tf-nightly-cpu"}
    version = farm.client.dry_run(asked, EXAMPLES / "running_max").target.tensorflow

    target = computes_in(farm, tensorflow_python(version, "tf-nightly-cpu"), tmp_path)

    assert (target["distribution"], target["tensorflow"]) == ("tf-nightly-cpu", version)


def test_conda_forge(farm, tmp_path):
    assert computes_in(farm, conda_python(), tmp_path)["distribution"] == "conda-forge"
