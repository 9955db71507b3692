"""A CUDA file that includes TensorFlow, against one nvcc command."""

from benchmarks.builds import by_hand, on_farm, warm
from benchmarks.measurements import medians, row, run
from tests.harness.farms import EXAMPLES, serve
from tests.harness.ops import unique_c
from tffarm.disk.tools import Tools
from tffarm.settings import Settings
from tffarm.targets.conda import install_packages
from tffarm.targets.packages import pinned

FIVE = ["60", "70", "75", "80", "89"]
SIX = [*FIVE, "90"]


def cuda(folder):
    source = folder / "scale.cu.cc"
    text = (EXAMPLES / "scale/scale.cu.cc").read_text()
    source.write_text(text)
    compiling, linking = by_hand("tensorflow")
    settings = Settings()
    toolkit, llvm = (
        install_packages(pinned(name), settings.conda_channel, Tools(settings.tools_dir), print)
        for name in ("cuda-12.4/toolkit", "cuda-host/llvm-headers")
    )

    def nvcc(gpus):
        code = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in gpus]
        code.append(f"-gencode=arch=compute_{gpus[-1]},code=compute_{gpus[-1]}")
        flags = ["-shared", "-Xcompiler=-fPIC", "--expt-relaxed-constexpr", "-DGOOGLE_CUDA=1", "-DNDEBUG", *compiling]
        run(
            toolkit / "bin/nvcc",
            *flags,
            f"-I{llvm}/include",
            *code,
            "-x",
            "cu",
            source,
            *linking,
            "-o",
            folder / "op.so",
        )

    def build(compiler, gpus):
        on_farm(farm, source, cuda="12.4", cuda_compiler=compiler, gpu_architectures=gpus)

    def never_seen(compiler):
        source.write_text(text + unique_c())
        build(compiler, FIVE)

    with serve(folder / "data") as farm:
        warm(farm, cuda="12.4", cuda_compiler="clang", gpu_architectures=FIVE)
        five, by_nvcc, six, sixth = medians(
            1, lambda: nvcc(FIVE), lambda: never_seen("nvcc"), lambda: nvcc(SIX), lambda: build("nvcc", SIX)
        )
        (by_clang,) = medians(3, lambda: never_seen("clang"))
        (sixth_by_clang,) = medians(1, lambda: build("clang", SIX))
    row("A CUDA op for five GPUs, by nvcc", five, by_nvcc, 1.8)
    row("The same by clang", five, by_clang, 10)
    row("A sixth GPU added, by nvcc", six, sixth, 4)
    row("The same by clang", six, sixth_by_clang, 4)
