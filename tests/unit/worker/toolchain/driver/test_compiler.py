import shlex
from dataclasses import replace

import pytest

from tests.harness.driver_configs import CPU, CUDA, GCC, in_order, with_abi, with_cuda
from tffarm.model.flags import parse_flags
from tffarm_worker.toolchain.driver import clang_cuda
from tffarm_worker.toolchain.driver.compiler import RELATIVE_DEBUG_INFO, Compiler, response_file
from tffarm_worker.toolchain.driver.policy import compile_flags

OF_TENSORFLOW = {"-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64", "/tf/include"}


def compiler(config=CPU, language="c++", line="", uses_tensorflow=True, **fields):
    parsed = parse_flags(shlex.split(line), nvcc=language == "cuda")
    flags = compile_flags(parsed, language, config, uses_tensorflow=uses_tensorflow)
    return Compiler(config=config, language=language, flags=flags, **fields)


def test_the_users_flags_follow_the_farms_so_that_they_win():
    config = replace(CPU, include_dirs=["/zlib"])

    command = compiler(replace(config, last_include_dirs=["."]), line="-O0 -isystem mine").command(["-c", "a.cc"])

    assert in_order(command, "/clang", "-O2", "/tf/include", "-std=c++17", "-O0", "-isystemmine", "/zlib", ".", "a.cc")


def test_a_c_file_gets_tensorflows_defines_and_nothing_of_cxx():
    command = compiler(language="c").command([])

    assert set(command) >= OF_TENSORFLOW
    assert [word for word in command if "++" in word or "CXX11" in word] == []


def test_a_file_without_tensorflow_gets_its_string_abi_and_none_of_its_headers():
    command = compiler(replace(CUDA, ndebug_dir="/ndebug"), uses_tensorflow=False).command([])

    assert {*OF_TENSORFLOW, "/ndebug"}.isdisjoint(command)
    assert {"-D_GLIBCXX_USE_CXX11_ABI=1", "-DGOOGLE_CUDA=1", "/cuda/include", "-fPIC"} <= set(command)


def test_wrappers_and_repairs_are_searched_before_the_headers_that_they_replace():
    assert in_order(compiler(replace(CUDA, ndebug_dir="/ndebug")).host, "/ndebug", "/cuda/include", "/tf/include")


def test_an_old_release_gets_the_conventions_of_its_own_compiler():
    old = replace(with_abi(CPU, standard=11, cxx11_abi=False, mangles_as_clang_18=False), gcc_4_function_dir="/gcc4")

    added = set(compiler(old).host) - set(compiler(CPU).host)

    assert added == {"-std=c++11", "-D_GLIBCXX_USE_CXX11_ABI=0", "-fclang-abi-compat=17", "/gcc4"}


def test_nvcc_gets_its_own_flags_and_the_rest_go_to_its_host_compiler():
    nvcc = compiler(with_cuda(architectures=["sm_75", "sm_80"]), "cuda", "-DA=1,2 --use_fast_math", is_relocatable=True)

    command = nvcc.nvcc_command("host.flags", ["-c", "a.cu"], threads=2)

    assert [word for word in command if "gencode" in word] == [
        "-gencode=arch=compute_75,code=sm_75",
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_80,code=compute_80",
    ]
    assert in_order(command, "/cuda/bin/nvcc", "--threads=2", "--use_fast_math", "-rdc=true", "-Xcompiler=@host.flags")
    assert {"--target=linux", "-DA=1,2", *OF_TENSORFLOW} <= set(nvcc.nvcc_host_flags) - set(command)


def test_an_old_nvcc_and_its_gcc_get_no_flag_that_they_lack():
    nvcc = compiler(with_cuda(version="11.1", host_compiler="g++", host_is_clang=False), "cuda")

    words = [*nvcc.nvcc_command("host.flags", [], threads=2), *nvcc.nvcc_host_flags]

    assert in_order(words, "-ccbin", "g++", "-D_GLIBCXX_USE_CXX11_ABI=1")
    assert {"--threads=2", "-allow-unsupported-compiler", "--target=linux", *CPU.path_flags}.isdisjoint(words)


def test_an_old_nvccs_gcc_gets_the_std_function_of_its_own_library():
    config = with_cuda(version="10.0", host_compiler="g++", host_is_clang=False, gcc_4_function_dir="/for-gcc-7")

    flags = compiler(replace(config, gcc_4_function_dir="/for-clang"), "cuda").nvcc_host_flags

    assert "/for-gcc-7" in flags
    assert "/for-clang" not in flags


def test_an_images_c_headers_stay_off_the_path():
    line = "-I/usr/include/ -isystem /usr/include/x86_64-linux-gnu -I/usr/include/opencv4"

    assert compiler(with_cuda(is_in_image=True), line=line).user_flags == ["-I/usr/include/opencv4"]


def test_clang_compiles_cuda_once_for_each_gpu_with_nvccs_flags_translated():
    config = with_cuda(compiler="clang", architectures=["sm_90a"], ptx="sm_90")
    clang = compiler(config, "cuda", "-ftz true -Xptxas -v")

    machine_code, only_ptx = clang_cuda.device_commands(clang, "a.cu", "out", lambda index: [f"header-{index}"])
    host = clang_cuda.host_command(clang, "a.cu", "out", lambda index: [f"header-{index}"])

    assert in_order(shlex.split(machine_code[-1]), "--cuda-gpu-arch=sm_90a", "header-0", "/cuda/bin/ptxas", "-v")
    assert in_order(only_ptx, "--cuda-gpu-arch=sm_90", "header-1", "-fgpu-flush-denormals-to-zero", "out-sm_90.ptx")
    assert in_order(shlex.split(host[-1]), "/cuda/bin/fatbinary", "--cuda-host-only", "header-2", "out.fatbin", "out.o")


@pytest.mark.parametrize("word", ['-DTEXT="a b"', "-Iback\\slash", "it's"])
def test_a_response_file_keeps_each_word_whole(word):
    assert shlex.split(response_file([word, "-c"])) == [word, "-c"]


def test_gcc_gets_tensorflows_flags_and_none_of_clangs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    command = compiler(with_abi(GCC, mangles_as_clang_18=False), path_flags=[RELATIVE_DEBUG_INFO]).command([])

    assert command[0] == "/gcc"
    assert {*OF_TENSORFLOW, "-D_GLIBCXX_USE_CXX11_ABI=1", f"-fdebug-prefix-map={tmp_path}=."} <= set(command)
    assert {"--target=linux", "-Qunused-arguments", "-fclang-abi-compat=17", RELATIVE_DEBUG_INFO}.isdisjoint(command)
