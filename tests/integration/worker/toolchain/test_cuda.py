import io
import re
import subprocess
import sys
import tarfile
from unittest.mock import patch

import docker
import pytest
from elftools.elf.elffile import ELFFile

from tests.harness.farms import EXAMPLES, REPOSITORY, require_docker, serve, tffarm
from tests.harness.ops import CORD, build, built, codes, log_of, ops_of, unique_c
from tests.harness.pythons import evaluate, programs, tensorflow_python
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned
from tffarm_worker.sandboxes.root import prepare_root

SCALE = {name: (EXAMPLES / "scale" / name).read_text() for name in ("scale_op.cc", "scale.cu.cc")}
WITH_CORDS = SCALE | {"scale.cu.cc": SCALE["scale.cu.cc"] + CORD.replace("LANGUAGE", "cuda")}
KERNEL = (
    "__global__ void fill(float* out) { out[threadIdx.x] = 1; }\nvoid launch(float* out) { fill<<<1, 1>>>(out); }\n"
)
SM_80 = {"cuda": "12.4", "gpu_architectures": ["sm_80"]}
slow = pytest.mark.slow


def test_a_cuda_op_has_its_gpu_code_and_kernel_and_loads_without_a_gpu(farm, tmp_path):
    (artifact,) = built(farm, WITH_CORDS, **SM_80).artifacts
    library = farm.client.download(artifact, tmp_path)

    assert artifact.link_check.gpu_code.model_dump() == {"cubin": ["sm_80"], "ptx": ["compute_80"]}
    assert ops_of(artifact) == {"Scale": ["CPU", "GPU"]}
    assert evaluate(tensorflow_python("2.19.1"), library, "ops.scale([1.0, 2.0], factor=3.0)") == [3, 6]
    assert b"/opt/tffarm" not in library.read_bytes()


@slow
@pytest.mark.parametrize("files", [{"kernel.cu": KERNEL}, WITH_CORDS])
def test_clang_gives_the_same_kernels_and_architectures_as_nvcc(farm, tmp_path, files):
    def contents(compiler):
        result = built(farm, files, cuda="12.4", gpu_architectures=["sm_90", "7.5"], cuda_compiler=compiler)
        library = farm.client.download(result.artifacts[0], tmp_path)
        cuobjdump = programs("cuda-cuobjdump 12.4.*") / "bin/cuobjdump"
        listing = subprocess.check_output([cuobjdump, "--dump-resource-usage", library], text=True).splitlines()
        kernels = sorted(line.strip() for line in listing if line.strip().startswith(("arch =", "Function")))
        return result.artifacts[0].link_check.gpu_code, ops_of(result.artifacts[0]), kernels

    by_nvcc = contents("nvcc")

    assert contents("clang") == by_nvcc
    assert by_nvcc[0].model_dump() == {"cubin": ["sm_75", "sm_90"], "ptx": ["compute_90"]}
    assert any(line.startswith("Function") for line in by_nvcc[2])


@slow
def test_relocatable_device_code_a_cc_file_as_cuda_and_stale_flags(farm):
    files = {
        "a, b's.cu": '__device__ int twice(int x) { static_assert(sizeof TEXT == 5, ""); return 2 * x; }',
        "kernel.cc": "__device__ int twice(int);\n__global__ void run(int* x) { *x = twice(*x); }",
    }
    library = {
        "name": "op",
        "srcs": ["*"],
        "defines": ['TEXT="a, b"'],
        "nvcc_flags": ["-rdc=true -gencode arch=compute_37,code=sm_37 -Xcompiler -fPIC,-Wall --use_fast_math"],
        "overrides": [{"srcs": ["kernel.cc"], "language": "cuda"}],
    }

    result = built(farm, files, libraries=[library], **SM_80)

    assert result.artifacts[0].link_check.gpu_code.cubin == ["sm_80"]
    assert codes(result.warnings) == ["flag-overridden"]


@pytest.mark.parametrize("compiler", ["nvcc", "clang"])
def test_sm_90a_as_the_newest_gets_ptx_that_later_gpus_can_use(farm, compiler):
    result = built(farm, {"kernel.cu": KERNEL}, cuda="12.4", gpu_architectures=["sm_90a"], cuda_compiler=compiler)

    assert result.artifacts[0].link_check.gpu_code.model_dump() == {"cubin": ["sm_90a"], "ptx": ["compute_90"]}


@slow
@pytest.mark.parametrize(("toolkit", "ptx"), [("12.4", []), ("13.0", ["compute_90a"])])
def test_a_kernel_that_only_sm_90a_can_run_builds_and_claims_no_later_gpu(farm, toolkit, ptx):
    source = '__global__ void run() { asm volatile("wgmma.fence.sync.aligned;"); }'

    result = built(farm, {"kernel.cu": source}, cuda=toolkit, gpu_architectures=["sm_90a"])

    assert result.artifacts[0].link_check.gpu_code.model_dump() == {"cubin": ["sm_90a"], "ptx": ptx}


def test_an_nvcc_error_comes_back_at_the_users_own_file_name(farm):
    failure = build(farm, {"gpu/k.cu": "__global__ void k() { nope(); }"}, **SM_80).failure

    assert failure.kind == "compile"
    assert '\ngpu/k.cu(1): error: identifier "nope" is undefined' in failure.message


@pytest.mark.parametrize("first", ["", "#ifndef __CUDA_ARCH__\nint only_the_host_sees_this() { return 1; }\n#endif\n"])
def test_rearranging_nvccs_steps_changes_no_code(farm, tmp_path, first):
    """The first function names the module, and a name in an unnamed namespace holds the module's."""
    hidden = "namespace { __global__ void hidden() {} }\nvoid launch_hidden() { hidden<<<1, 1>>>(); }\n"
    files = {"kernel.cu": first + KERNEL + hidden + unique_c()}

    def compiled(*nvcc_flags):
        library = {"name": "op", "srcs": ["*"], "nvcc_flags": list(nvcc_flags)}
        result = built(farm, files, libraries=[library], cuda="12.4", gpu_architectures=["sm_75", "sm_80"])
        library = farm.client.download(result.artifacts[0], tmp_path)
        listing = subprocess.check_output(["objdump", "--disassemble", library], text=True)
        with library.open("rb") as file:
            data = [ELFFile(file).get_section_by_name(name).data() for name in (".nv_fatbin", ".rodata")]
        # An assembler pads with other instructions than the compiler does.
        code = hash((*data, *(line for line in listing.splitlines() if line.count("\t") == 2 and "nop" not in line)))
        return code, any("cudafe++" in command for command in result.provenance.commands)

    # With a flag that the farm does not know, nvcc runs its steps itself.
    (reordered, by_the_farm), (plain, also_by_the_farm) = compiled(), compiled("-Wno-deprecated-declarations")
    assert (reordered, by_the_farm, also_by_the_farm) == (plain, True, False)


@pytest.mark.parametrize("compiler", ["nvcc", "clang"])
def test_only_an_added_gpu_is_compiled_and_the_library_is_that_of_a_clean_build(farm, tmp_path, compiler):
    by_gpu = "__global__ void gpu(int* x) {\n#if __CUDA_ARCH__ >= 800\n*x = 8;\n#endif\n}\n"
    files = {"kernel.cu": KERNEL + by_gpu + unique_c(), "host.c": unique_c().replace("unique", "host")}

    def for_gpus(farm, *gpus):
        return built(farm, files, cuda="12.4", cuda_compiler=compiler, gpu_architectures=list(gpus))

    for_gpus(farm, "sm_75")
    result = for_gpus(farm, "sm_75", "sm_80")

    unchanged = set(re.findall(r"Unchanged: (.+)", log_of(farm, result)))
    of_nvcc = {"kernel.cu, the host's front end", "kernel.cu, the host's code"} if compiler == "nvcc" else set()
    assert unchanged == {"host.c", "kernel.cu, sm_75"} | of_nvcc
    assert result.artifacts[0].link_check.gpu_code.cubin == ["sm_75", "sm_80"]
    with serve(tmp_path) as clean:
        assert for_gpus(clean, "sm_75", "sm_80").artifacts[0].sha256 == result.artifacts[0].sha256


def test_a_file_that_reads_the_list_of_gpus_is_compiled_again_for_each(farm):
    files = {"kernel.cu": f"__device__ int gpus[] = {{__CUDA_ARCH_LIST__}};\n{KERNEL}{unique_c()}"}
    built(farm, files, cuda="12.4", gpu_architectures=["sm_75"])

    assert "Unchanged" not in log_of(farm, built(farm, files, cuda="12.4", gpu_architectures=["sm_75", "sm_80"]))


def test_a_cuda_object_is_kept_until_a_header_changes_that_only_a_gpu_reads(farm):
    files = {
        "kernel.cu": f'#ifdef __CUDA_ARCH__\n#include "gpu.h"\n#endif\n{KERNEL}{unique_c()}',
        "gpu.h": "",
        "a.c": "",
    }
    built(farm, files, **SM_80)

    assert "Unchanged: kernel.cu" in log_of(farm, built(farm, files | {"a.c": "int a;"}, **SM_80))
    assert "read again" in build(farm, files | {"gpu.h": "#error read again"}, **SM_80).failure.message


@slow
def test_two_clean_cuda_builds_give_the_same_bytes(farm, tmp_path):
    files = {"kernel.cu": f"{KERNEL} namespace {{ __device__ int hidden; }} {unique_c()}"}

    with serve(tmp_path, "--sandbox", "bubblewrap") as other:
        assert built(other, files, **SM_80).artifacts[0].sha256 == built(farm, files, **SM_80).artifacts[0].sha256


@slow
@pytest.mark.parametrize("toolkit", ["12.0", "12.1", "12.2", "12.6", "12.8", "12.9", "13.0", "13.1", "13.2"])
def test_every_packaged_toolkit_builds_a_kernel(farm, toolkit):
    result = built(farm, {"kernel.cu": KERNEL}, cuda=toolkit, gpu_architectures=["sm_80"])

    assert result.artifacts[0].link_check.gpu_code.cubin == ["sm_80"]
    assert codes(result.warnings) == (["cuda-version-mismatch"] if toolkit.startswith("13") else [])


@slow
def test_a_toolkit_that_is_not_pinned_is_solved_and_its_packages_are_recorded(tmp_path):
    library = {"name": "op", "srcs": ["*"], "link": ["cuda"]}
    source = f"#include <cuda.h>\nauto* start = &cuInit;\n{KERNEL}"
    command = [sys.executable, "-P", REPOSITORY / "tests/harness/unpinned_cuda.py"]

    with patch("tests.harness.farms.TFFARM", command), serve(tmp_path) as farm:
        result = built(farm, {"kernel.cu": source}, libraries=[library], **SM_80)

    assert result.artifacts[0].link_check.gpu_code.cubin == ["sm_80"]
    for package in ("cuda-nvcc-tools-12.4.", "cuda-driver-dev_linux-64-12.4."):
        assert any(package in name for name in result.provenance.inputs)


@slow
@pytest.mark.parametrize(
    ("version", "asked", "toolkit"),
    [(f"2.{minor}", "auto", "12.2" if minor == 15 else "12.4" if minor < 18 else "12.6") for minor in range(15, 23)]
    + [("2.22", "13.0", "13.0")],
)
def test_tensorflows_gpu_helpers_compile(farm, version, asked, toolkit):
    result = built(farm, WITH_CORDS, version, cuda=asked, gpu_architectures=["sm_80"])

    # Some mirrors of conda-forge lack 12.3 and 12.5.
    is_own = asked == "auto" and "cuda-nearest-toolkit" not in codes(result.warnings)
    assert result.target.cuda == ({"12.4": "12.3", "12.6": "12.5"}.get(toolkit, toolkit) if is_own else toolkit)
    assert ops_of(result.artifacts[0]) == {"Scale": ["CPU", "GPU"]}


@slow
def test_cudas_libraries_are_provided_when_linked_and_never_delivered(farm):
    calls = {
        "cuda": ("cuda.h", "cuInit"),
        "cublas": ("cublas_v2.h", "cublasCreate"),
        "cufft": ("cufft.h", "cufftCreate"),
        "curand": ("curand.h", "curandCreateGenerator"),
        "cusolver": ("cusolverDn.h", "cusolverDnCreate"),
        "cusparse": ("cusparse.h", "cusparseCreate"),
        "cudnn": ("cudnn.h", "cudnnCreate"),
    }
    source = "".join(f"#include <{header}>\nauto* use_{name} = &{call};\n" for name, (header, call) in calls.items())

    (artifact,) = built(
        farm, {"op.cc": source}, libraries=[{"name": "op", "srcs": ["*"], "link": [*calls]}], **SM_80
    ).artifacts

    required = [one.name.partition(".")[0] for one in artifact.link_check.dependencies if one.provider == "cuda"]
    assert required == [f"lib{name}" for name in calls]
    assert artifact.link_check.load_test.status == "passed"


@pytest.fixture(scope="module")
def devel_image(tmp_path_factory):
    """The layout of an nvidia/cuda devel image. Its nvcc is conda-forge's 12.4, but says 12.5 and leaves a mark."""
    require_docker()
    settings = Settings()
    tools = Tools(settings.tools_dir)
    toolkit = tools.path_in_sandbox(install_packages(pinned("cuda-12.4/toolkit"), settings.conda_channel, tools, print))
    cuda = tmp_path_factory.mktemp("cuda")
    (cuda / "bin").mkdir()
    for name, target in {"include": "include", "lib64": "lib", "nvvm": "nvvm"}.items():
        (cuda / name).symlink_to(toolkit / "targets/x86_64-linux" / target)
    (cuda / "bin/nvcc").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo release 12.5, || exec {toolkit}/bin/nvcc -DFROM_THE_IMAGE "$@"\n'
    )
    for path in (cuda, cuda / "bin", cuda / "bin/nvcc"):
        path.chmod(0o755)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(prepare_root(settings.conda_channel, tools, print), ".")
        tar.add(cuda, "usr/local/cuda")
    client = docker.from_env()
    client.api.import_image_from_data(archive.getvalue(), "tffarm-test-cuda", "devel")
    yield "tffarm-test-cuda:devel"
    client.images.remove("tffarm-test-cuda:devel", force=True)


@slow
def test_an_operators_image_supplies_its_own_nvcc(tmp_path, devel_image):
    with serve(tmp_path, cuda_images=f'{{"12.5": "{devel_image}"}}') as farm:
        source = f"#ifdef FROM_THE_IMAGE\n{KERNEL}#else\n#error\n#endif\n"
        result = built(farm, {"kernel.cu": source}, cuda="auto", gpu_architectures=["sm_80"])

    assert result.target.cuda == "12.5"
    assert result.artifacts[0].link_check.gpu_code.cubin == ["sm_80"]
    assert "image" in result.provenance.inputs


@slow
def test_an_image_of_another_version_is_refused_at_the_start(tmp_path, devel_image):
    run = tffarm("serve", "--port", "0", settings={"data_dir": tmp_path, "cuda_images": f'{{"11.8": "{devel_image}"}}'})

    assert run.returncode == 2
    assert "it has the nvcc of CUDA 12.5" in run.stderr
