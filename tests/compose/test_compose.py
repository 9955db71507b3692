"""The real compose file and Dockerfiles."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from uuid import uuid4

import docker
import httpx
import pytest

from tests.compose.base_images import postgres_image, python_image, redis_image
from tests.farms import EXAMPLES, environment, require_docker, tffarm
from tests.pythons import programs
from tests.trust.servers import free_port

REPOSITORY = Path(__file__).parents[2]
TOKEN = "a secret of the test's own"

# It builds two images, and its worker starts with no TensorFlow and no compiler.
pytestmark = pytest.mark.slow


class Stack:
    def __init__(self, folder, variables):
        self.project = f"tffarm-test-{uuid4().hex[:8]}"
        self._folder = folder
        self._variables = variables | {"TFFARM_TOOLS_VOLUME": f"{self.project}-tools"}
        self.url = f"http://127.0.0.1:{variables['TFFARM_PORT']}"

    def compose(self, *arguments, check=True, **variables):
        command = [programs("docker-compose") / "bin/docker-compose", "--project-name", self.project, *arguments]
        env = environment({}) | self._variables | variables
        run = subprocess.run(command, cwd=self._folder, env=env, capture_output=True, text=True, timeout=900)
        assert not (check and run.returncode), (run.stdout + run.stderr)[-3000:] + self._logs()
        return run

    def tffarm(self, *arguments, token=TOKEN):
        run = tffarm(*arguments, "--json", settings={"url": self.url, "token": token})
        assert run.returncode == 0, run.stdout + run.stderr + self._logs()
        return json.loads(run.stdout)

    def _logs(self):
        return self.compose("logs", "--tail", "20", check=False).stdout


def remove_images(project):
    engine = docker.from_env()
    for image in engine.images.list(f"{project}-*"):
        engine.images.remove(image.tags[0])


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    require_docker()
    folder = tmp_path_factory.mktemp("checkout") / "tffarm"
    shutil.copytree(
        REPOSITORY, folder, symlinks=True, ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache", ".env")
    )
    if certificates := os.environ.get("SSL_CERT_FILE"):
        shutil.copyfile(certificates, folder / "ca-certificates.crt")
    (folder / ".env").write_text(f'TFFARM_TOKEN="{TOKEN}"\n')
    images = {"PYTHON_IMAGE": python_image(), "POSTGRES_IMAGE": postgres_image(), "REDIS_IMAGE": redis_image()}
    # BuildKit needs a plug-in that the machine may lack.
    stack = Stack(folder, images | {"TFFARM_PORT": str(free_port()), "BUILD_NETWORK": "host", "DOCKER_BUILDKIT": "0"})
    try:
        # One after the other, so that the second finds the first one's layers.
        stack.compose("build", "api")
        stack.compose("build", "worker")
        stack.compose("up", "--wait")
        yield stack
    finally:
        stack.compose("down", "--volumes", "--timeout", "20")
        remove_images(stack.project)


def test_the_stack_does_not_start_without_a_token(stack):
    refusal = stack.compose("config", check=False, TFFARM_TOKEN="")
    assert refusal.returncode
    assert "Set TFFARM_TOKEN" in refusal.stderr


def test_requests_need_the_token(stack):
    assert httpx.get(f"{stack.url}/v1/builds").status_code == 401
    assert httpx.get(f"{stack.url}/readyz").json() == {"database": True, "storage": True, "broker": True, "workers": 1}


def test_no_service_of_the_farm_runs_as_root(stack):
    for service in ("api", "worker"):
        container = docker.from_env().containers.get(stack.compose("ps", "--quiet", service).stdout.strip())
        assert "\nUid:\t10001\t10001\t10001" in container.exec_run(["cat", "/proc/1/status"]).output.decode()


def test_an_op_and_the_framework_are_built_and_outlast_the_containers(stack, tmp_path):
    made = stack.compose("exec", "-T", "api", "tffarm", "token", "create", "ci").stdout.strip()
    request = ["build", EXAMPLES / "running_max", "--tensorflow", "2.19.1", "--output", tmp_path]

    built = stack.tffarm(*request, token=made)
    stack.tffarm("get", "--tensorflow", "2.19.1", "--output", tmp_path, token=made)

    assert built["provenance"]["sandbox"] == "docker"
    assert built["artifacts"][0]["link_check"]["load_test"]["ops"] == [{"name": "RunningMax", "devices": ["CPU"]}]
    assert (tmp_path / "libtensorflow_framework.so").read_bytes().startswith(b"\x7fELF")
    assert f'"build_id": "{built["id"]}", "message": "Succeeded."' in stack.compose("logs", "worker").stdout

    stack.compose("down")
    stack.compose("up", "--wait", "api")
    again = stack.tffarm(*request, token=made)
    assert (again["id"], again["cached"]) == (built["id"], True)
