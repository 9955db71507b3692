import subprocess

import pytest

from tests.harness.farms import require_docker, serve
from tests.harness.ops import (
    CORD,
    RUN_IT,
    RUNNING_MAX,
    RUNNING_MAXIMA,
    build,
    built,
    codes,
    ops_of,
    prebuild,
    succeeded,
    unique_c,
    zip_of,
)
from tests.harness.pythons import evaluate, tensorflow_python
from tffarm.linkcheck.binary import read_binary
from tffarm.settings import Settings


def test_an_op_loads_and_computes_in_real_tensorflow(farm, tmp_path):
    (artifact,) = built(farm, {"running_max.cc": RUNNING_MAX + CORD}).artifacts
    library = farm.client.download(artifact, tmp_path)

    assert (artifact.name, artifact.link_check.verdict) == ("running_max.so", "pass")
    assert ops_of(artifact) == {"RunningMax": ["CPU"]}
    assert evaluate(tensorflow_python("2.19.1"), library, RUN_IT) == RUNNING_MAXIMA
    for path in ("/opt/tffarm", "/work/", str(Settings().tools_dir), str(farm.data_dir)):
        assert path.encode() not in library.read_bytes()


def test_an_op_needs_no_newer_runtime_than_tensorflow_and_can_still_throw(farm):
    modern = """
    #include <condition_variable>
    #include <filesystem>
    #include <iostream>
    #include <sstream>
    #include <stdexcept>
    #include <thread>
    static const int checked = [] {
      std::ostringstream text;
      std::thread([&] { text << 1.5 << std::filesystem::path("a/b.c").extension(); }).join();
      try { throw std::runtime_error(text.str()); } catch (const std::exception& error) {
        if (error.what() != std::string("1.5\\".c\\"")) abort();
      }
      return 0;
    }();
    """
    wheel = succeeded(farm.client.build({"tensorflow": "2.19.1", "outputs": ["framework"]})).artifacts[0]

    result = built(farm, {"modern.cc": modern})

    assert result.warnings == []
    for runtime in ("glibc", "glibcxx", "cxxabi"):
        floors = (getattr(a.link_check.requires, runtime).split(".") for a in (result.artifacts[0], wheel))
        ours, theirs = ([int(part) for part in floor] for floor in floors)
        assert ours <= theirs


@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap", pytest.param("none", marks=pytest.mark.slow)])
def test_every_sandbox_and_folder_gives_the_same_bytes(farm, tmp_path, sandbox):
    if sandbox == "docker":
        require_docker()
    files = {
        "src/a b.cc": '#include <string>\n#include "é.h"\nstd::string a() { return __FILE__ __DATE__; }',
        "src/é.h": "",
    }
    request = {"libraries": [{"name": "op", "srcs": ["src"], "cxx_flags": ["-g"]}]}

    with serve(tmp_path / "données du jour", "--sandbox", sandbox) as other:
        result = built(other, files, **request)

    assert result.provenance.sandbox == sandbox
    assert result.artifacts[0].sha256 == built(farm, files, **request).artifacts[0].sha256


def test_a_zip_from_finder_or_windows_builds(farm):
    def saved(text):
        return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()

    archive = zip_of(
        {
            "Mon op/": "",
            "Mon op/tffarm.toml": saved('tensorflow = "2.19.1"\n'),
            "Mon op/re\u0301glage.h": saved("#define VALUE \\\n 1\n"),
            "Mon op/mon op.cc": saved('#include "r\u00e9glage.h"\nint value = VALUE;\n'),
            "Mon op/.DS_Store": "",
            "__MACOSX/Mon op/._mon op.cc": b"\0\5\26\7",
        }
    )

    assert succeeded(farm.client.build({}, archive)).artifacts[0].name == "mon op.so"


def test_a_compile_error_comes_back_at_the_users_own_file_names(farm):
    failure = build(farm, {"src/op.cc": '#include "lib/broken.h"\n', "src/lib/broken.h": "\nint x = nope;\n"}).failure

    assert failure.kind == "compile"
    assert "src/op.cc:1" in failure.message
    assert "src/lib/broken.h:2:9: error: use of undeclared identifier 'nope'" in failure.message
    assert "/work" not in failure.message


def test_an_undefined_symbol_fails_the_link_with_its_cause(farm):
    result = build(farm, {"op.cc": "void launch(int);\nvoid run() { launch(1); }\n"})

    assert (result.failure.kind, codes(result.failure.findings)) == ("link", ["undefined-symbol"])
    assert "launch(int)" in result.failure.findings[0].message
    assert result.artifacts == []


def test_a_library_that_fails_the_link_check_fails_the_build(farm):
    library = {"name": "op", "srcs": ["*.c"], "cxx_flags": ["-Wl,--unresolved-symbols=ignore-all"]}
    source = unique_c() + "void missing(void);\nvoid run(void) { missing(); }\n"

    result = build(farm, {"op.c": source}, libraries=[library])

    assert (result.failure.kind, result.artifacts) == ("link-check", [])
    assert [symbol.symbol for symbol in result.failure.link_check.unresolved] == ["missing"]


@pytest.mark.parametrize(("action", "reason"), [("abort()", "Aborted"), ("exit(0)", "exited with status 0")])
def test_a_library_that_does_not_load_fails_the_build(farm, action, reason):
    source = f"#include <stdlib.h>\n__attribute__((constructor)) static void start(void) {{ {action}; }}\n"

    result = build(farm, {"op.c": source})

    assert (result.failure.kind, result.artifacts) == ("load", [])
    assert reason in result.failure.message


def test_stale_flags_are_overridden_with_a_warning(farm):
    source = """
    #include <string>
    static_assert(__cplusplus == 201703L && _GLIBCXX_USE_CXX11_ABI == 1 && NDEBUG && __GXX_RTTI && KEPT == 2, "");
    #ifdef GOOGLE_CUDA
    #error
    #endif
    """
    flags = ["-std=c++11 -shared -fPIC -O3", "-D_GLIBCXX_USE_CXX11_ABI=0", "-fno-rtti", "-D GOOGLE_CUDA=1", "-DKEPT=2"]

    result = built(farm, {"op.cc": source}, libraries=[{"name": "op", "srcs": ["op.cc"], "cxx_flags": flags}])

    overridden = [warning.message.split()[0] for warning in result.warnings]
    assert overridden == ["-std=c++11", "-D_GLIBCXX_USE_CXX11_ABI=0", "-fno-rtti", "-DGOOGLE_CUDA=1"]
    assert result.artifacts[0].link_check.verdict == "warn"


def test_one_tree_gives_several_libraries_with_their_own_files_and_flags(farm, tmp_path):
    files = {
        "tffarm.toml": """
            [[libraries]]
            name = "libcore"
            srcs = ["core/**"]
            exclude = ["**/*_test.c"]
            include_dirs = ["api"]
            defines = ['NAME=first', 'TEXT="a b, c"']
            overrides = [{ srcs = ["core/b/*"], flags = ["-UNAME", "-DNAME=second"] }]
            [[libraries]]
            name = "front"
            srcs = ["front.c"]
            link = ["core"]
        """,
        "api/api.h": '_Static_assert(sizeof TEXT == 7, "");',
        "core/a/same.c": "#include <api.h>\nvoid NAME(void) {}",
        "core/b/same.c": "void NAME(void) {}",
        "core/b/same_test.c": "#error",
        "front.c": "void first(void);\nvoid front(void) { first(); }",
    }

    core, front = (farm.client.download(artifact, tmp_path) for artifact in built(farm, files).artifacts)

    with read_binary(core) as library, read_binary(front) as other:
        assert library.defines("first")
        assert library.defines("second")
        assert "libcore.so" in other.needed


@pytest.mark.parametrize("link", ["vendor/libouter.so", "outer"])
def test_prebuilt_libraries_travel_with_the_op_and_are_found_beside_it(farm, tmp_path, link):
    sources = tmp_path / "sources"
    (sources / "vendor").mkdir(parents=True)
    (sources / "op.c").write_text("int outer(void);\nint op(void) { return outer(); }")
    for name, code, flags in [
        ("libinner.so.1", "int inner(void) { return 7; }", ["-Wl,-soname,libinner.so.1"]),
        ("libouter.so", "int inner(void);\nint outer(void) { return inner(); }", ["vendor/libinner.so.1"]),
    ]:
        prebuild(sources, f"vendor/{name}", code, *flags)
    library = {"name": "op", "srcs": ["op.c"], "link": [link]}

    result = succeeded(farm.client.build({"tensorflow": "2.19.1", "libraries": [library]}, sources))

    files = [farm.client.download(artifact, tmp_path / "elsewhere") for artifact in result.artifacts]
    assert [file.name for file in files] == ["op.so", "libouter.so", "libinner.so.1"]
    assert "not found" not in subprocess.check_output(["ldd", files[0]], text=True)


@pytest.mark.parametrize("platform", ["linux-x86_64", pytest.param("macos-arm64", marks=pytest.mark.slow)])
def test_packages_and_openmp_travel_with_the_op_but_no_runtime_does(farm, platform):
    source = """
    #include <omp.h>
    #include <zstd.h>
    int op(void) {
      int sum = 0;
    #pragma omp parallel reduction(+ : sum)
      sum += omp_get_thread_num();
      return sum + ZSTD_versionNumber();
    }
    """
    library = {"name": "op", "srcs": ["op.c"], "cxx_flags": ["-fopenmp"], "packages": ["zstd"], "link": ["zstd"]}

    result = built(farm, {"op.c": source}, libraries=[library], platform=platform)

    assert sorted(artifact.name.partition(".")[0] for artifact in result.artifacts) == ["libomp", "libzstd", "op"]


def test_the_libstdcxx_that_a_package_brings_does_not_raise_an_ops_floor(farm):
    source = '#include <filesystem>\nbool f() { return std::filesystem::exists("."); }'
    library = {"name": "op", "srcs": ["op.cc"]}

    plain, with_package = (
        built(farm, {"op.cc": source}, libraries=[library | more]).artifacts[0].link_check.requires
        for more in ({}, {"packages": ["fmt"]})
    )

    assert with_package == plain


def test_a_symbol_of_another_tensorflow_library_gets_that_library_linked(farm):
    source = 'extern "C" void* TFE_NewContextOptions();\nvoid* options() { return TFE_NewContextOptions(); }'

    report = built(farm, {"op.cc": source}).artifacts[0].link_check

    assert ("libtensorflow_cc.so.2", "tensorflow") in [(one.name, one.provider) for one in report.dependencies]
    assert report.load_test.ops == []
