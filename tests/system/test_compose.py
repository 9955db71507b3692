"""The real compose file and Dockerfiles."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from uuid import uuid4

import docker
import httpx
import psycopg
import pytest

from tests.harness.base_images import postgres_image, python_image, redis_image
from tests.harness.farms import EXAMPLES, environment, require_docker, tffarm
from tests.harness.pythons import programs
from tests.harness.quick_builds import bearer
from tests.harness.servers import free_port

REPOSITORY = Path(__file__).parents[2]
TOKEN = "a secret of the test's own"
PASSWORD = 'it\'s "odd" \\ `id` ;@/'
SECRETS = {"TFFARM_ADMIN_TOKEN": TOKEN, "POSTGRES_PASSWORD": PASSWORD}

# The database as the compose file once started it.
KNOWN_PASSWORD = """
services:
  postgres:
    image: ${POSTGRES_IMAGE}
    environment: {POSTGRES_USER: tffarm, POSTGRES_PASSWORD: tffarm}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, tffarm], interval: 1s, start_period: 60s}
volumes: {postgres: {}}
"""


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

    def container(self, service):
        return docker.from_env().containers.get(self.compose("ps", "--quiet", service).stdout.strip())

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
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout") / "tffarm"
    shutil.copytree(
        REPOSITORY, folder, symlinks=True, ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache", ".env")
    )
    if certificates := os.environ.get("SSL_CERT_FILE"):
        shutil.copyfile(certificates, folder / "ca-certificates.crt")
    (folder / ".env").write_text("".join(f"{name}={json.dumps(secret)}\n" for name, secret in SECRETS.items()))
    (folder / "known-password.yml").write_text(KNOWN_PASSWORD)
    return folder


@pytest.fixture(scope="module")
def stack(checkout):
    require_docker()
    images = {"PYTHON_IMAGE": python_image(), "POSTGRES_IMAGE": postgres_image(), "REDIS_IMAGE": redis_image()}
    # BuildKit needs a plug-in that the machine may lack.
    stack = Stack(checkout, images | {"TFFARM_PORT": str(free_port()), "BUILD_NETWORK": "host", "DOCKER_BUILDKIT": "0"})
    try:
        stack.compose("--file", "known-password.yml", "up", "--wait")
        earlier = ["psql", "--host=127.0.0.1", "--username=tffarm", "-c", "SELECT 'kept' INTO earlier"]
        assert stack.container("postgres").exec_run(earlier).exit_code == 0
        # One after the other, so that the second finds the first one's layers.
        stack.compose("build", "api")
        stack.compose("build", "worker")
        stack.compose("up", "--wait")
        yield stack
    finally:
        stack.compose("down", "--volumes", "--timeout", "0")
        remove_images(stack.project)


@pytest.mark.parametrize("missing", SECRETS)
def test_the_stack_does_not_start_without_its_secrets(missing, checkout):
    refusal = Stack(checkout, {"TFFARM_PORT": "8000"}).compose("config", check=False, **{missing: ""})
    assert refusal.returncode
    assert f"Set {missing}" in refusal.stderr


def test_requests_need_the_token(stack):
    assert httpx.get(f"{stack.url}/v1/builds").status_code == 401
    assert httpx.get(f"{stack.url}/readyz").json() == {"database": True, "storage": True, "broker": True, "workers": 1}


def test_celery_inspect_reaches_the_worker(stack):
    command = ["exec", "-T", "worker", "celery", "-A", "tffarm_worker", "inspect", "active", "--timeout=5", "--json"]
    assert list(json.loads(stack.compose(*command).stdout).values()) == [[]]


def test_no_service_of_the_farm_runs_as_root(stack):
    for service in ("api", "worker"):
        assert "\nUid:\t10001\t10001\t10001" in stack.container(service).exec_run("cat /proc/1/status").output.decode()


def test_a_volume_made_with_a_known_password_keeps_its_data_and_takes_the_new_one(stack):
    (network,) = stack.container("postgres").attrs["NetworkSettings"]["Networks"].values()
    address = {"host": network["IPAddress"], "user": "tffarm"}
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(**address, password="tffarm")
    with psycopg.connect(**address, password=PASSWORD) as connection:
        assert connection.execute("SELECT * FROM earlier").fetchall() == [("kept",)]


def test_an_op_and_the_framework_are_built_and_outlast_the_containers(stack, tmp_path):
    made = stack.compose("exec", "-T", "api", "tffarm", "token", "create", "ci").stdout.strip()
    request = ["build", EXAMPLES / "running_max", "--tensorflow", "2.19.1", "--output", tmp_path]

    built = stack.tffarm(*request, token=made)
    stack.tffarm("get", "--tensorflow", "2.19.1", "--output", tmp_path, token=made)

    assert built["provenance"]["sandbox"] == "docker"
    assert built["artifacts"][0]["link_check"]["load_test"]["ops"] == [{"name": "RunningMax", "devices": ["CPU"]}]
    assert (tmp_path / "libtensorflow_framework.so").read_bytes().startswith(b"\x7fELF")
    assert f'"build_id": "{built["id"]}", "message": "Succeeded."' in stack.compose("logs", "worker").stdout

    stack.compose("down", "--timeout", "0")
    # The manual has a user's token exported in this shell.
    for _ in ("on stopped containers", "on running ones"):
        stack.compose("up", "--wait", "api", TFFARM_TOKEN=made)
    again = stack.tffarm(*request, token=made)
    assert (again["id"], again["cached"]) == (built["id"], True)
    statuses = [httpx.get(f"{stack.url}/v1/tokens", headers=bearer(token)).status_code for token in (made, TOKEN)]
    assert statuses == [403, 200]
