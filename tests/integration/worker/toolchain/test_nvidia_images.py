"""CUDA 10 and 11 with no setting but the registry, which is on loopback."""

import json
import signal

import pytest

from tests.harness.cuda_images import image_with_nvcc_11_2, registry, stub_image
from tests.harness.farms import EXAMPLES, require_docker, serve, tffarm
from tests.harness.ops import build, built, codes, log_of, ops_of, unique_c
from tests.harness.pythons import evaluate, tensorflow_python
from tests.harness.servers import eventually

IMAGE_11_2 = "nvidia/cuda:11.2.2-cudnn8-devel-ubuntu20.04"
IMAGE_11_7 = "nvidia/cuda:11.7.1-cudnn8-devel-ubuntu20.04"
IMAGE_11_8 = "nvidia/cuda:11.8.0-cudnn8-devel-ubuntu20.04"
SCALE = {name: (EXAMPLES / "scale" / name).read_text() for name in ("scale_op.cc", "scale.cu.cc")}
USES_CUDNN = "#include <cudnn.h>\nsize_t version() { return cudnnGetVersion() / CUDNN_MAJOR; }\n"
USES_BOTH = f"""#include <cublas_v2.h>
{USES_CUDNN}
auto* create = &cublasCreate;
__global__ void fill(float* out) {{ out[threadIdx.x] = 1; }}
void launch(float* out) {{ fill<<<1, 1>>>(out); }}
"""
SYSTEM_FOLDERS = "-I/usr/include -L/usr/lib/x86_64-linux-gnu"
AUTO = {"tensorflow": "2.10.1", "cuda": "auto", "gpu_architectures": ["sm_80"]}


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    require_docker()
    with registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="module")
def farm(tmp_path_factory, mirror):
    """Its first registry has no image at all."""
    registries = json.dumps([f"{mirror.address}/empty", mirror.address])
    with serve(tmp_path_factory.mktemp("farm"), sandbox="docker", cuda_registries=registries, concurrency=1) as running:
        yield running


@pytest.fixture(scope="module")
def nvcc_11_2(mirror):
    return mirror.push(image_with_nvcc_11_2(), IMAGE_11_2)


def cuda_libraries(artifact):
    return [one.name for one in artifact.link_check.dependencies if one.provider == "cuda"]


def test_an_image_is_pulled_once_and_its_digest_is_kept_though_its_tag_moves(farm, mirror, tmp_path):
    digest = mirror.push(stub_image(tmp_path / "first", "11.8"), IMAGE_11_8)
    library = {"name": "op", "srcs": ["*"], "cxx_flags": [SYSTEM_FOLDERS], "link": ["cudnn"]}

    def build_anew():
        return built(farm, {"op.cc": USES_CUDNN + unique_c()}, cuda="11.8", libraries=[library])

    first, second = build_anew(), build_anew()
    mirror.push(stub_image(tmp_path / "moved", "11.0"), IMAGE_11_8)
    after_the_move = build_anew()

    assert f"Pulling {mirror.address}/{IMAGE_11_8}" in log_of(farm, first)
    assert "Pulling" not in log_of(farm, second)
    assert f"Pulling {mirror.address}/nvidia/cuda@sha256:{digest}" in log_of(farm, after_the_move)
    assert [one.provenance.inputs[IMAGE_11_8] for one in (first, second, after_the_move)] == [digest] * 3
    assert cuda_libraries(first.artifacts[0]) == ["libcudnn.so.8"]
    assert first.artifacts[0].link_check.load_test.status == "passed"


def test_an_image_that_no_registry_has_fails_with_each_cause_and_what_to_do(farm, mirror):
    failure = build(farm, {"op.c": ""}, cuda="11.6").failure

    assert failure.kind == "dependency"
    assert failure.message.startswith("CUDA 11.6 comes in NVIDIA's image nvidia/cuda:11.6.2-cudnn8-devel-ubuntu20.04")
    assert failure.message.count(f"Docker cannot pull {mirror.address}/") == 2
    assert all(way in failure.message for way in ("TFFARM_CUDA_REGISTRIES", "docker load", "TFFARM_CUDA_IMAGES"))


def test_an_image_with_another_nvcc_is_refused(farm, mirror, tmp_path):
    mirror.push(stub_image(tmp_path / "root", "11.1"), IMAGE_11_7)

    assert "it has the nvcc of CUDA 11.1" in build(farm, {"op.c": ""}, cuda="11.7").failure.message


def test_a_pull_that_hangs_is_cancelled_and_frees_the_worker(farm, mirror):
    mirror.process.send_signal(signal.SIGSTOP)
    try:
        pulling = farm.client.submit({"tensorflow": "2.19.1", "cuda": "11.5", "sources": {"files": {"op.c": ""}}})
        eventually(lambda: "Pulling" in log_of(farm, pulling), "the pull begins")
        farm.client.cancel(pulling.id)

        built(farm, {"op.c": unique_c()})
        assert farm.client.wait(pulling).state == "cancelled"
    finally:
        mirror.process.send_signal(signal.SIGCONT)


def test_a_machine_without_docker_refuses_at_once(tmp_path):
    settings = {"data_dir": tmp_path / "data", "sandbox": "none"}

    run = tffarm("build", EXAMPLES / "scale", "--tensorflow=2.19.1", "--cuda=11.8", "-o", tmp_path, settings=settings)

    assert run.returncode == 2
    assert "TFFARM_SANDBOX=docker" in run.stderr


@pytest.mark.slow
def test_auto_builds_an_op_with_the_gpu_helpers_by_nvcc_11_2(farm, nvcc_11_2, tmp_path):
    result = built(farm, SCALE, **AUTO)
    (artifact,) = result.artifacts
    library = farm.client.download(artifact, tmp_path)

    assert "gpu_kernel_helper.h" in SCALE["scale.cu.cc"]
    assert (result.target.cuda, result.provenance.inputs[IMAGE_11_2], codes(result.warnings)) == ("11.2", nvcc_11_2, [])
    assert artifact.link_check.gpu_code.model_dump() == {"cubin": ["sm_80"], "ptx": ["compute_80"]}
    assert ops_of(artifact) == {"Scale": ["CPU", "GPU"]}
    assert evaluate(tensorflow_python("2.10.1"), library, "ops.scale([1.0, 2.0], factor=3.0)") == [3, 6]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "fields"),
    [
        ({}, {"libraries": [{"name": "op", "srcs": ["*"], "link": ["cudnn", "cublas"]}]}),
        ({}, {"command": "nvcc -shared -Xcompiler -fPIC -o op.so op.cu -lcudnn -lcublas"}),
        (
            {},
            {
                "command": "/usr/local/cuda/bin/nvcc -c -Xcompiler -fPIC -I/usr/include op.cu && g++ -shared -o op.so "
                f"op.o {SYSTEM_FOLDERS} -L/usr/local/cuda/lib64 -lcudart -lcudnn -lcublas"
            },
        ),
        (
            {
                "WORKSPACE": "",
                "BUILD": 'cc_binary(name = "op.so", srcs = ["op.cu.cc"], linkshared = True, deps = ['
                '"@local_config_cuda//cuda:cudnn", "@local_config_cuda//cuda:cublas"])',
                "op.cu.cc": USES_BOTH,
            },
            {"kind": "bazel"},
        ),
    ],
    ids=["sources", "command", "command-with-paths", "bazel"],
)
def test_cudnn_and_cublas_are_found_among_the_systems_files(farm, nvcc_11_2, files, fields):
    (artifact,) = built(farm, files or {"op.cu": USES_BOTH}, **AUTO, **fields).artifacts

    assert sorted(cuda_libraries(artifact)) == ["libcublas.so.11", "libcudnn.so.8"]
    assert artifact.link_check.gpu_code.cubin == ["sm_80"]
    assert artifact.link_check.load_test.status == "passed"
