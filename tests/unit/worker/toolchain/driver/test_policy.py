import shlex
from dataclasses import replace

import pytest

from tests.harness.driver_configs import CPU, CUDA, GCC, with_abi
from tffarm.model.flags import parse_flags, words_of
from tffarm_worker.toolchain.driver.policy import compile_flags, link_flags

ONLY_WITH_TENSORFLOW = [
    *("-fno-rtti", "-Xclang -fno-rtti", "-fshort-enums", "-fpack-struct=2", "-D_GLIBCXX_DEBUG", "-static"),
    *("-DEIGEN_MAX_ALIGN_BYTES=16", "-DGOOGLE_CUDA=0"),
]
EVERYWHERE = ["-Wp,-D_GLIBCXX_USE_CXX11_ABI=0", "-U_GLIBCXX_USE_CXX11_ABI", "-march=native", "-stdlib=libc++", "-fPIE"]


def policy(line, language="c++", config=CUDA, **options):
    return compile_flags(parse_flags(shlex.split(line), nvcc=language == "cuda"), language, config, **options)


def overridden(flags):
    return [str(override.flag) for override in flags.overrides]


@pytest.mark.parametrize(
    ("line", "language"),
    [
        *((line, "c++") for line in (*ONLY_WITH_TENSORFLOW, *EVERYWHERE, "-MMD", "-o op.so", "-std=c++14")),
        *((line, "cuda") for line in ("-Xcompiler -fno-rtti", "-lto", "-cudart shared", "-arch sm_37", "-ptx")),
    ],
)
def test_a_flag_that_the_farm_overrides_reaches_no_compiler_and_is_named(line, language):
    flags = policy(line, language)

    assert (flags.host, flags.nvcc, flags.standard) == ([], [], "c++17")
    (override,) = flags.overrides
    assert str(override).startswith(f"{parse_flags(line.split(), nvcc=language == 'cuda')[0]} was overridden: ")


@pytest.mark.parametrize("line", [*ONLY_WITH_TENSORFLOW, "-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64"])
def test_a_file_without_tensorflow_keeps_what_matters_only_to_its_headers(line):
    flags = policy(line, uses_tensorflow=False)

    assert (words_of(flags.host), flags.overrides) == (line.split(), [])


@pytest.mark.parametrize("line", EVERYWHERE)
def test_a_file_without_tensorflow_still_shares_its_process_and_is_built_on_a_worker(line):
    flags = policy(line, uses_tensorflow=False)

    assert (flags.host, len(flags.overrides)) == ([], 1)


@pytest.mark.parametrize(
    ("line", "language"),
    [
        ("-c -shared -fPIC -x c++ -lz -D_GLIBCXX_USE_CXX11_ABI=1 -DEIGEN_MAX_ALIGN_BYTES=64 -DGOOGLE_CUDA", "c++"),
        ("-gencode arch=compute_80,code=sm_80 --expt-relaxed-constexpr -cudart static -dc -DGOOGLE_CUDA=1", "cuda"),
    ],
)
def test_a_flag_that_asks_for_what_the_driver_does_anyway_is_dropped_without_a_warning(line, language):
    flags = policy(line, language)

    assert (flags.host, flags.nvcc, flags.overrides) == ([], [], [])


def test_any_other_flag_goes_to_its_compiler_in_its_order():
    flags = policy("-O3 --use_fast_math -DA=1 -Xcompiler -mavx2 -lineinfo", "cuda")

    assert (words_of(flags.host), words_of(flags.nvcc)) == (
        ["-O3", "-DA=1", "-mavx2"],
        ["--use_fast_math", "-lineinfo"],
    )


def test_a_cpu_build_overrides_the_macro_of_a_cuda_build():
    assert overridden(policy("-DGOOGLE_CUDA=1", config=CPU)) == ["-DGOOGLE_CUDA=1"]


@pytest.mark.parametrize(("cxx11_abi", "values"), [(True, "0"), (False, "1"), (None, "")])
def test_only_the_string_abi_that_tensorflow_lacks_is_overridden(cxx11_abi, values):
    line = "-D_GLIBCXX_USE_CXX11_ABI=0 -D_GLIBCXX_USE_CXX11_ABI=1"

    flags = policy(line, config=with_abi(CPU, cxx11_abi=cxx11_abi))

    assert (flags.host, overridden(flags)) == ([], [f"-D_GLIBCXX_USE_CXX11_ABI={value}" for value in values])


@pytest.mark.parametrize(
    ("tensorflows", "asked", "language", "used", "is_overridden"),
    [
        (17, "gnu++20", "c++", "gnu++20", False),
        (17, "gnu++2a", "cuda", "c++20", False),
        (17, "c++11", "c++", "c++17", True),
        (11, "c++1y", "c++", "c++14", False),
        (14, "c++17", "c++", "c++14", True),
        (11, "c++98", "c++", "c++11", True),
    ],
)
def test_a_newer_standard_is_kept_unless_it_crosses_into_cxx17(tensorflows, asked, language, used, is_overridden):
    flags = policy(f"-std={asked}", language, with_abi(CUDA, standard=tensorflows))

    assert (flags.standard, bool(flags.overrides)) == (used, is_overridden)


@pytest.mark.parametrize("standard", ["c++98", "gnu++11", "c++2a"])
def test_a_file_without_tensorflow_may_have_any_standard(standard):
    flags = policy(f"-std={standard}", uses_tensorflow=False)

    assert (flags.standard, flags.overrides) == (standard, [])


@pytest.mark.parametrize(("language", "host", "standard"), [("c", ["-std=c99"], "c++17"), ("c++", [], "c++20")])
def test_each_language_takes_its_own_standard_from_one_list(language, host, standard):
    flags = policy("-std=c++20 -std=c99", language)

    assert (words_of(flags.host), flags.standard) == (host, standard)


@pytest.mark.parametrize(("line", "kept"), [("-DNDEBUG -UNDEBUG", ["-UNDEBUG"]), ("-UNDEBUG -DNDEBUG=1", [])])
def test_the_last_word_on_ndebug_holds(line, kept):
    assert words_of(policy(line).host) == kept


@pytest.mark.parametrize(("has_libomp", "kept"), [(True, "-fopenmp"), (False, "-fopenmp=libgomp")])
def test_openmp_is_compiled_for_the_runtime_that_is_linked(has_libomp, kept):
    assert words_of(policy("-fopenmp=libgomp", config=replace(CPU, has_libomp=has_libomp)).host) == [kept]


def test_an_ops_link_loses_the_libraries_that_must_come_last_and_keeps_the_rest_in_order():
    line = "-shared -l:libtensorflow_framework.so.2 a.o -l:libstdc++.a -lcudart -Wl,--start-lib b.lo -lz -lpthread"

    flags = link_flags(parse_flags([*line.split(), "-static-libstdc++"]))

    assert (flags.is_shared, flags.uses_tensorflow) == (True, True)
    assert words_of(flags.kept) == ["-shared", "a.o", "-Wl,--start-lib", "b.lo", "-lz", "-lpthread"]
    assert overridden(flags) == ["-l:libstdc++.a", "-static-libstdc++"]


@pytest.mark.parametrize("kind", ["-shared", "-ltensorflow_framework"])
def test_any_link_but_an_ops_may_choose_its_own_runtime(kind):
    flags = link_flags(parse_flags([kind, "-nostartfiles", "-l:libstdc++.a", "-lstdc++"]))

    assert (words_of(flags.kept)[-2:], flags.overrides) == (["-nostartfiles", "-l:libstdc++.a"], [])


@pytest.mark.parametrize("library", ["-l:libcudart.so.12", "-l:libc++.so.1"])
def test_a_prebuilt_runtime_that_is_named_by_its_file_stays_in_an_ops_link(library):
    flags = link_flags(parse_flags(["-shared", "-ltensorflow_framework", "-L_solib", library]))

    assert words_of(flags.kept) == ["-shared", "-L_solib", library]


def test_a_sanitized_file_gets_line_numbers_unless_the_user_says_otherwise():
    assert words_of(policy("-fsanitize=address -g0").host)[::3] == ["-g", "-g0"]


def test_a_link_gets_the_shared_sanitizer_runtimes_first_and_never_clangs_own():
    flags = link_flags(parse_flags(shlex.split("a.o -fsanitize=undefined,address -shared-libasan -static-libasan")))

    assert (words_of(flags.kept), overridden(flags)) == (["-lasan", "-lubsan", "a.o"], ["-static-libasan"])


def test_only_gccs_link_time_optimisation_is_overridden():
    assert (overridden(policy("-flto=auto", config=GCC)), overridden(policy("-flto=auto"))) == (["-flto=auto"], [])
