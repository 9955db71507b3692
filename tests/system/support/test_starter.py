"""A new project goes from `tffarm init` to `pip install` on several releases."""

import json

import pytest

from tests.harness.farms import tffarm
from tests.harness.pythons import Environment, tensorflow_python

pytestmark = pytest.mark.slow

RELEASES = ["2.15.1", "2.19.1", "2.22.0"]
GRADIENT = """
import importlib.metadata, tensorflow as tf, starter
x = tf.constant([1.0, -2.0])
with tf.GradientTape() as tape:
    tape.watch(x)
    y = starter.scale(x, factor=4.0) * x
print(importlib.metadata.version("starter"), y.numpy().tolist(), tape.gradient(y, x).numpy().tolist())
"""


def test_one_command_makes_a_tested_wheel_for_each_release_and_pip_takes_the_right_one(farm, tmp_path):
    project = tmp_path / "starter"
    assert tffarm("init", project, "--tensorflow", ",".join(RELEASES)).returncode == 0

    run = farm.run("build", "--wheel", "--distribution", "tensorflow-cpu", "--json", cwd=project, timeout=1800)

    assert run.returncode == 0, run.stdout[-3000:] + run.stderr
    assert {farm.client.get(build["id"]).evidence for build in json.loads(run.stdout)} == {"tested"}
    assert len(list(project.glob("*.whl"))) == len(RELEASES)
    for release in RELEASES:
        clean = Environment(tmp_path / release, tensorflow_python(release))
        installed = clean.install("--index-url", f"{farm.url}/simple/", "starter", f"tensorflow-cpu=={release}")
        assert installed.returncode == 0, installed.stderr
        computed = clean.run(GRADIENT)
        assert computed.stdout == f"0.1.0+tf{release}.cpu [4.0, 16.0] [8.0, -16.0]\n", computed.stderr
