"""Giving a worker a GPU, as far as a machine without one can show."""

import json
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.harness.farms import EXAMPLES, require_docker, serve, tffarm
from tests.harness.ops import build, built, log_of
from tests.harness.pythons import tensorflow_python
from tffarm.errors import InvalidInputError, UnavailableError
from tffarm.farm.db import workers
from tffarm.settings import Settings, read_settings
from tffarm.targets.cuda import CudaImage
from tffarm_worker.project import gpu_probe
from tffarm_worker.sandboxes.choice import choose_backend, sandbox_spec, shared_tools
from tffarm_worker.sandboxes.sandbox import Command

NO_SUCH_GPU = "GPU-00000000-0000-0000-0000-000000000000"
CAPABILITIES = [["gpu", "compute", "utility"]]
# A worker that believes in a GPU which its containers lack. Only the first answer of the probe is the real one.
WITH_A_STUB_GPU = """
from docker import APIClient
from tffarm.cli import main
from tffarm_worker.project import device
from tffarm_worker.sandboxes import gpus

configure, readers = APIClient.create_host_config, iter([device.read_gpu])
APIClient.create_host_config = lambda api, **options: configure(api, **options | {"device_requests": None})
gpus.check_gpus = lambda backend, settings: []
device.read_gpu = lambda output: next(readers, lambda _: device.Gpu(name="Stub", capability=86))(output)
main()
"""
LOAD_CUDA = """python - <<'END'
import ctypes, tensorflow as tf
tf.load_op_library("./scale.so")
for name in ("cudart.so.12", "cublas.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12", "cudnn.so.9"):
    ctypes.CDLL(f"lib{name}")
END"""


@pytest.fixture
def backend(tmp_path):
    require_docker()
    settings = Settings(sandbox="docker")
    backend = choose_backend(settings, shared_tools(settings), tmp_path, f"test-{tmp_path.name}")
    yield backend
    backend.close()


@pytest.mark.parametrize(
    ("gpus", "requests"),
    [(None, []), ("all", [(-1, [], CAPABILITIES)]), (f"1,{NO_SUCH_GPU}", [(0, ["1", NO_SUCH_GPU], CAPABILITIES)])],
)
def test_a_container_asks_for_just_the_gpus_of_its_spec(backend, monkeypatch, gpus, requests):
    api, created = backend.client.api, []

    def inspect_and_refuse(container):
        created.append(api.inspect_container(container))
        api.remove_container(container, force=True)
        raise OSError

    monkeypatch.setattr(api, "start", inspect_and_refuse)
    with pytest.raises(UnavailableError), backend.open(replace(sandbox_spec(Settings()), gpus=gpus), "test"):
        pass

    asked = created[0]["HostConfig"].get("DeviceRequests") or []
    assert [(one["Count"], one["DeviceIDs"], one["Capabilities"]) for one in asked] == requests
    assert f"NVIDIA_VISIBLE_DEVICES={gpus or 'void'}" in created[0]["Config"]["Env"]


def test_the_sandbox_can_add_to_the_folders_that_root_puts_the_driver_in(backend, monkeypatch):
    api = backend.client.api
    configure = api.create_host_config

    def mount_a_driver(*, device_requests, **options):
        folders = ("/usr/bin", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/share/nvidia")
        return configure(**options | {"tmpfs": options["tmpfs"] | {f"{one}/driver": "ro" for one in folders}})

    monkeypatch.setattr(api, "create_host_config", mount_a_driver)
    with backend.open(replace(sandbox_spec(Settings()), has_empty_usr=True, gpus="none"), "test") as sandbox:
        argv = ["bash", "-c", "touch /usr/{bin,lib,lib64,share}/farms-own && test ! -k /usr/lib64"]
        assert sandbox.execute(Command(argv=argv, cwd=sandbox.work, stdout=print, stderr=print)) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sandbox": "docker", "gpus": NO_SUCH_GPU}, "but a sandbox gets no GPU. Check the driver"),
        ({"sandbox": "none", "gpus": "all"}, "TFFARM_GPUS needs the Docker sandbox"),
    ],
)
def test_a_worker_that_cannot_have_its_gpus_does_not_start(tmp_path, settings, message):
    require_docker()
    run = tffarm("serve", "--port", "0", settings={"data_dir": tmp_path, **settings}, timeout=120)

    assert run.returncode
    assert message in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize("gpus", ["device=0", "0,", "all,1", "none"])
def test_a_list_of_gpus_that_docker_would_misread_is_refused(monkeypatch, gpus):
    monkeypatch.setenv("TFFARM_GPUS", gpus)

    with pytest.raises(InvalidInputError, match="TFFARM_GPUS"):
        read_settings()


def test_a_gpu_is_planned_for_until_only_workers_without_one_are_left(state):
    database, lease = state.database, timedelta(minutes=1)
    images = {"12.4": CudaImage(id="sha256:1", gcc=12)}
    draining = workers.Registration(name="gpu", sandbox="docker", queues=[], cuda_images=images, has_gpu=True)

    workers.announce(database, draining, lease)
    assert [workers.has_gpu(database, image) for image in (None, "sha256:1", "sha256:2")] == [True, True, False]
    workers.withdraw(database, "gpu")
    assert workers.has_gpu(database, None)
    workers.announce(database, replace(draining, name="cpu", has_gpu=False), lease)
    assert not workers.has_gpu(database, None)


@pytest.mark.slow
def test_the_probe_says_so_when_tensorflow_has_no_gpu():
    output = subprocess.check_output([tensorflow_python("2.19.1"), "-I", gpu_probe.__file__])

    assert json.loads(output) == {"error": "it finds no GPU"}


@pytest.mark.slow
def test_without_a_gpu_a_cuda_build_is_tested_on_the_cpu_and_says_so(farm):
    files = {path.name: path.read_text() for path in (EXAMPLES / "scale").iterdir()}
    files["blas.cc"] = (
        "#include <cublas_v2.h>\n#include <cuda.h>\nauto* blas = &cublasCreate;\nauto* start = &cuInit;\n"
    )
    test = "import tensorflow as tf; assert tf.load_op_library('./scale.so').scale([2.0], factor=3) == 6"

    (artifact,) = built(
        farm,
        files,
        libraries=[{"name": "scale", "srcs": ["*"], "link": ["cublas", "cuda"]}],
        cuda="12.4",
        gpu_architectures=["sm_80"],
        test_command=f'python -c "{test}"',
    ).artifacts

    report = artifact.link_check
    assert {"libcublas.so.12", "libcuda.so.1"} <= {dependency.name for dependency in report.dependencies}
    assert (report.test.status, report.test.device) == ("passed", "CPU")
    assert "no GPU kernel ran" in report.test.reason


@pytest.mark.slow
def test_tests_for_a_gpu_wait_for_the_probe_and_can_load_cudas_libraries(tmp_path, monkeypatch):
    require_docker()
    monkeypatch.setattr("tests.harness.farms.TFFARM", [sys.executable, "-c", WITH_A_STUB_GPU])
    files = {path.name: path.read_text() for path in (EXAMPLES / "scale").iterdir()}
    library = {"name": "scale", "srcs": ["*"]}
    fields = {"cuda": "12.4", "gpu_architectures": ["sm_80"], "python": "3.11", "test_command": LOAD_CUDA}

    with serve(tmp_path, sandbox="docker", gpus="all", max_attempts=1) as farm:
        refused = build(farm, files, libraries=[library], **fields)
        passed = built(farm, files, libraries=[library], **fields)
        assert "==> test" not in log_of(farm, refused)

    assert refused.failure.kind == "infrastructure"
    assert "it finds no GPU" in refused.failure.message
    assert passed.artifacts[0].link_check.test.device == "Stub"
    assert "compile" not in [step.name for step in passed.steps]
