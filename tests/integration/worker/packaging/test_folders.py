"""Artifacts whose names have folders, from the request to the downloaded tree."""

import zipfile
from uuid import uuid4

import httpx
import pytest

from tests.harness.folders import library, write
from tests.harness.ops import RUNNING_MAX, build, built, call, codes, ops_of, succeeded
from tffarm.client.destinations import Download, downloads_of
from tffarm.errors import ConflictError, InvalidInputError

SOURCES = {
    "core.c": "int vendor(void); int core(void) { return vendor() + 10; }",
    "a.c": "int core(void); int f(void) { return core() + 100; }",
    "b.c": "int vendor(void); int f(void) { return vendor() + 200; }",
}
LIBRARIES = [
    {"name": "lib/libcore", "srcs": ["core.c"], "link": ["vendor"]},
    {"name": "pkg/a é/_op", "srcs": ["a.c"], "link": ["core"]},
    {"name": "pkg/b/_op", "srcs": ["b.c"], "link": ["vendor"]},
]
NAMES = ["lib/libcore.so", "pkg/a é/_op.so", "pkg/b/_op.so", "lib/libvendor.so", "pkg/b/libvendor.so"]


@pytest.fixture(scope="module")
def result(farm, tmp_path_factory):
    setup = f"mkdir third_party && {library('third_party/libvendor.so', 1, 'libvendor.so')}"
    sources = write(tmp_path_factory.mktemp("sources"), SOURCES, setup)
    return succeeded(farm.client.build({"tensorflow": "2.19.1", "libraries": LIBRARIES}, sources))


def test_libraries_find_their_siblings_and_bundled_libraries_in_the_downloaded_tree(farm, result, tmp_path):
    written = farm.client.download_all(downloads_of(result, tmp_path))

    assert written == [tmp_path / name for name in NAMES]
    assert [call(tmp_path / "pkg/a é/_op.so"), call(tmp_path / "pkg/b/_op.so")] == [111, 201]
    reports = [artifact.link_check for artifact in result.artifacts]
    assert [(one.path, one.verdict, one.load_test.status) for one in reports] == [(n, "pass", "passed") for n in NAMES]
    assert (reports[1].soname, reports[1].search_paths) == ("_op.so", ["$ORIGIN", "$ORIGIN/../../lib"])


def test_the_api_and_the_page_serve_a_file_under_its_last_name(farm, result):
    for address in (result.artifacts[2].url, f"/builds/{result.id}/artifacts/pkg/b/_op.so"):
        assert httpx.get(farm.url + address).headers["Content-Disposition"] == 'attachment; filename="_op.so"'
    assert httpx.get(f"{farm.url}/v1/builds/{result.id}/artifacts/_op.so").status_code == 404
    assert "--create-dirs -o ./lib/libcore.so" in httpx.get(f"{farm.url}/builds/{result.id}").text


@pytest.mark.parametrize(("setup", "reason"), [("ln -s ../elsewhere pkg", "is a link"), ("touch pkg", "is a file")])
def test_nothing_is_written_through_a_link_or_over_a_file(farm, result, tmp_path, setup, reason):
    write(tmp_path, {"elsewhere/mine": "", "out/mine": ""}, f"cd out && {setup}")

    with pytest.raises(ConflictError, match=reason):
        farm.client.download_all(downloads_of(result, tmp_path / "out"))
    assert not list(tmp_path.rglob("*.so"))


def test_a_farm_cannot_name_a_file_outside_the_output_folder(farm, result, tmp_path):
    escaping = result.artifacts[0].model_copy(update={"name": "../libcore.so"})

    with pytest.raises(InvalidInputError, match="no artifact's name"):
        farm.client.download_all([Download(result, escaping, tmp_path / "out")])
    assert not list(tmp_path.iterdir())


def test_a_library_that_is_linked_must_be_the_only_one_of_its_file_name(farm):
    libraries = [{"name": f"{folder}/libcore", "srcs": ["core.c"]} for folder in "xy"] + LIBRARIES[1:2]

    failure = build(farm, SOURCES, libraries=libraries).failure

    assert "both be loaded as libcore.so: x/libcore.so and y/libcore.so" in failure.message


def test_a_sibling_in_another_folder_is_found_on_macos(farm):
    files = {"core.c": "int core(void) { return 1; }", "a.c": SOURCES["a.c"]}
    libraries = [{"name": "lib/core", "srcs": ["core.c"]}, {"name": "op", "srcs": ["a.c"], "link": ["lib/core"]}]

    report = built(farm, files, libraries=libraries, platform="macos-arm64").artifacts[1].link_check

    assert (report.verdict, report.search_paths) == ("pass", ["@loader_path", "@loader_path/lib"])


def test_an_op_that_needs_a_sibling_owns_none_of_its_ops_and_a_wheel_keeps_the_folders(farm, tmp_path):
    name = f"op{uuid4().hex}"
    files = {"op.cc": RUNNING_MAX + 'extern "C" int core() { return 1; }', "a.c": SOURCES["a.c"]}
    libraries = [{"name": f"pkg/ops/_{name}", "srcs": ["op.cc"]}, {"name": "a", "srcs": ["a.c"], "link": [f"_{name}"]}]
    result = built(farm, files, libraries=libraries)

    (wheel,) = farm.client.wheels([result])

    assert (list(ops_of(result.artifacts[0])), codes(result.warnings)) == (["RunningMax"], [])
    with zipfile.ZipFile(farm.client.download(wheel.artifacts[0], tmp_path)) as archive:
        assert f"{name}/tensorflow-2.19.1-cpu/pkg/ops/_{name}.so" in archive.namelist()
