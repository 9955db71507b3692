"""The library that is delivered is the one that was linked."""

import pytest

from tests.harness.ops import call, prebuild, succeeded, tar_of

USES_V = "int v(void);\nint f(void) { return v(); }\n"


def build_archive(farm, folder, *libraries):
    """Build the folder, sent as an archive so that the client leaves nothing out."""
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    entries = [{"name": name, "srcs": ["op.c"], "link": link} for name, link in libraries]
    return farm.client.build({"tensorflow": "2.19.1", "libraries": entries}, tar_of(files | {"op.c": USES_V}))


def returning(folder, name, number, soname=None):
    prebuild(folder, name, f"int v(void) {{ return {number}; }}", *([f"-Wl,-soname,{soname}"] if soname else []))


def test_an_old_copy_under_the_soname_does_not_stand_in_for_the_linked_file(farm, tmp_path):
    returning(tmp_path / "in", "libv.so.1", 1, "libv.so.1")
    returning(tmp_path / "in", "libv.so", 2, "libv.so.1")

    result = succeeded(build_archive(farm, tmp_path / "in", ("op", ["v"])))

    op, _ = (farm.client.download(artifact, tmp_path / "out") for artifact in result.artifacts)
    assert call(op, "f") == 2


@pytest.mark.parametrize(
    ("first", "second", "soname", "libraries"),
    [
        ("a/libv.so", "b/libv.so", None, [("a", ["a/libv.so"]), ("b", ["b/libv.so"])]),
        ("a/libv.so", "b/libv.so", None, [("op", ["a/libv.so", "b/libv.so"])]),
        ("libold.so", "libnew.so", "libv.so.1", [("a", ["old"]), ("b", ["new"])]),
    ],
)
def test_two_libraries_of_one_name_are_refused_by_their_paths(farm, tmp_path, first, second, soname, libraries):
    returning(tmp_path, first, 1, soname)
    returning(tmp_path, second, 2, soname)

    failure = build_archive(farm, tmp_path, *libraries).failure

    assert failure.kind == "link"
    assert f"{first} and {second}" in failure.message


def test_two_libraries_of_one_name_are_refused_also_where_others_need_them(farm, tmp_path):
    for number, folder in enumerate("ab"):
        prebuild(tmp_path, f"{folder}/libw.so", f"int w(void) {{ return {number}; }}", "-Wl,-soname,libw.so")
        prebuild(tmp_path, f"{folder}/lib{folder}v.so", "int w(void); int v(void) { return w(); }", f"{folder}/libw.so")

    failure = build_archive(farm, tmp_path, ("a", ["av"]), ("b", ["bv"])).failure

    assert "a/libw.so and b/libw.so" in failure.message


@pytest.mark.parametrize(
    ("libraries", "named"),
    [
        ([("op", ["a/libv.so", "b/libw.so"])], "b/libw.so and a/libw.so"),
        ([("libw", ["a/libv.so"]), ("op", ["a/libv.so"])], "the request's library libw and a/libw.so"),
    ],
)
def test_no_other_library_stands_in_for_the_one_beside_a_prebuilt_library(farm, tmp_path, libraries, named):
    for number, folder in enumerate("ab"):
        prebuild(tmp_path, f"{folder}/libw.so", f"int w(void) {{ return {number}; }}", "-Wl,-soname,libw.so")
    prebuild(tmp_path, "a/libv.so", "int w(void); int v(void) { return w(); }", "a/libw.so")

    assert named in build_archive(farm, tmp_path, *libraries).failure.message


def test_two_copies_of_one_library_are_one(farm, tmp_path):
    returning(tmp_path, "a/libv.so", 1)
    returning(tmp_path, "b/libv.so", 1)

    result = succeeded(build_archive(farm, tmp_path, ("a", ["a/libv.so"]), ("b", ["b/libv.so"])))

    assert [artifact.name for artifact in result.artifacts] == ["a.so", "b.so", "libv.so"]


def test_a_library_cannot_have_the_name_of_one_that_it_links(farm, tmp_path):
    returning(tmp_path, "vendor.so", 1)

    failure = build_archive(farm, tmp_path, ("vendor", ["vendor.so"])).failure

    assert "the request's library vendor and vendor.so" in failure.message
