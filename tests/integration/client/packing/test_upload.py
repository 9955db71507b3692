import tarfile

import pytest

from tests.harness.folders import GIT, library, write
from tffarm.client.output_records import OutputRecords, fingerprint
from tffarm.client.packing.upload import DEFAULT_LIMITS, packed
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.results import UploadLimits
from tffarm.settings import Settings


def uploaded(folder, files, under=".", setup="", request=None):
    write(folder, files, setup)
    with packed(folder / under, request or {}) as archive, tarfile.open(fileobj=archive) as tar:
        names = [name.removeprefix("sources/") for name in tar.getnames()]
    return [name for name in names if not name.rpartition("/")[2].startswith((".git", ".tffarm"))]


def linking(**fields):
    return {"libraries": [{"name": "op", "srcs": ["op.c"], **fields}]}


def record(path, *, is_copy):
    OutputRecords().add(path, fingerprint(path), is_copy=is_copy)


def test_git_its_ignored_files_and_virtual_environments_stay_home(tmp_path):
    files = {".gitignore": "\ufeff*.o\r\nbuild/\r\n", "src/.gitignore": "/local.h\n!kept.o\n"}
    files |= dict.fromkeys([".git/HEAD", "env/pyvenv.cfg", "env/a.c", "build/a.c", "a.o", "local.h", "src/local.h"], "")
    files |= dict.fromkeys(["src/kept.o", "src/op.cc"], "")

    assert uploaded(tmp_path, files) == ["local.h", "src/kept.o", "src/op.cc"]


def test_the_repositorys_rules_hold_in_a_folder_of_it_unless_a_tffarmignore_undoes_them(tmp_path):
    files = {".git/HEAD": "", ".gitignore": "*.so\n", "op/.tffarmignore": "!libvendor.so\n"}
    files |= dict.fromkeys(["op/old.so", "op/libvendor.so", "op/op.cc"], "")

    assert uploaded(tmp_path, files, "op") == ["libvendor.so", "op.cc"]


def test_a_folder_that_is_itself_ignored_is_sent_when_named(tmp_path):
    assert uploaded(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/\n", "scratch/a/op.cc": ""}, "scratch/a") == [
        "op.cc"
    ]


def test_what_git_ignores_in_any_way_stays_home(tmp_path):
    files = {".gitignore": "scratch/\n.env\n", "mine": "*.key\n"}
    files |= dict.fromkeys(["scratch/op.cc", "scratch/.env", "scratch/a.key", "scratch/secret.txt"], "")
    setup = "git init -q && git config core.excludesFile mine && echo secret.txt > .git/info/exclude"

    assert uploaded(tmp_path, files, "scratch", setup) == ["op.cc"]


def test_a_users_folder_is_not_taken_for_a_matrixs(tmp_path):
    files = dict.fromkeys(["op.c", "tensorflow-text-2.19-linux-x86_64/libvendor.so"], "")

    assert uploaded(tmp_path, files, request=linking(link=["vendor"])) == sorted(files)


def test_what_git_tracks_is_sent_from_ignored_folders_and_submodules_unless_it_is_excluded(tmp_path):
    write(tmp_path / "module", {"lib/inner.cc": ""}, f"git init -q && git add . && {GIT} commit -qm module")
    files = {".gitignore": "lib/\n*.h\nvendor/\n", ".tffarmignore": "lib/big.cc\n"}
    files |= dict.fromkeys(["op/lib/é k.cc", "op/a.h", "op/b.h", "op/lib/.env", "lib/big.cc", "lib/k.cc"], "")
    setup = "git init -q && git add -f op/lib/*.cc op/a.h lib && "
    setup += f"{GIT} submodule --quiet add -f ../module vendor/module && touch vendor/module/lib/new.cc"

    assert uploaded(tmp_path / "top", files, setup=setup) == [
        "lib/k.cc",
        "op/a.h",
        "op/lib/é k.cc",
        "vendor/module/lib/inner.cc",
    ]
    assert uploaded(tmp_path / "top", {}, "op") == ["a.h", "lib/é k.cc"]


def test_a_repository_cannot_have_the_packer_run_a_program(tmp_path):
    setup = "git init -q && git add -f a.c && git config core.fsmonitor 'touch ran; false'"

    assert uploaded(tmp_path, {".gitignore": "a.c\n", "a.c": ""}, setup=setup) == ["a.c"]
    assert not (tmp_path / "ran").exists()


def test_a_tffarmignore_reaches_into_an_ignored_folder_and_the_project_file_is_always_sent(tmp_path):
    files = {".gitignore": "build/\n*.toml\n", ".tffarmignore": "!build/deep/table.bin\n!other.bin\n"}
    files |= dict.fromkeys(["build/deep/table.bin", "build/other.bin", "tffarm.toml", "secrets.toml"], "")

    assert uploaded(tmp_path, files) == ["build/deep/table.bin", "tffarm.toml"]


def test_a_link_to_a_virtual_environment_and_an_ignored_name_that_is_no_text_do_no_harm(tmp_path):
    files = {"op.c": "", "../env/pyvenv.cfg": "", ".gitignore": "build/\n", "build/\udcff.c": ""}

    assert uploaded(tmp_path / "top", files, setup="ln -s ../env venv") == ["op.c"]
    with packed(tmp_path / "top", {}) as archive:
        assert b'"build/?.c"' in archive.read()


def test_a_link_brings_ignored_code_and_never_an_ignored_secret(tmp_path):
    files = {".gitignore": "build/\n.env\nkeys.h\n", "build/one.cc": "", "build/two.cc": "", "build/gen/three.cc": ""}
    files |= dict.fromkeys([".env", "keys.h", "build/gen/key.pem"], "hunter2")
    files |= {"op.cc": '#include "keys.h"\n#include ".env"\n'}
    setup = "ln -s build/one.cc a.cc; ln -s build/gen gen; ln -s .env env.cc; ln -s keys.h notes.txt"

    assert uploaded(tmp_path, files, setup=setup) == ["a.cc", "build/gen/three.cc", "gen", "op.cc"]
    with packed(tmp_path, {}) as archive:
        assert b"hunter2" not in archive.read()


def test_an_absolute_link_into_the_folder_works_and_one_out_of_it_is_refused(tmp_path):
    top = write(tmp_path / "top", {"real/a.cc": "", "../far.cc": ""}, 'ln -s "$PWD/real/a.cc" b.cc')
    with packed(top, {}) as archive, tarfile.open(fileobj=archive) as tar:
        assert tar.getmember("sources/b.cc").linkname == "real/a.cc"

    with pytest.raises(InvalidInputError, match=r"c\.cc is a link to .*far\.cc, which is outside"):
        uploaded(top, {}, setup="ln -s ../far.cc c.cc")


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, []),
        ({"link": ["fast"]}, ["v/libdeep.so.3", "v/libfast.so"]),
        ({"link": ["./v/libfast.so"]}, ["v/libdeep.so.3", "v/libfast.so"]),
        *(
            ({"cxx_flags": flags}, ["v/libdeep.so.3", "v/libfast.so"])
            for flags in (["-lfast"], ["-l fast"], ["-Wl,-Lv,-lfast"], ["-Xlinker", "--library=fast"], ["@flags"])
        ),
        ({"overrides": [{"srcs": ["op.c"], "flags": ["-l:libdeep.so.3"]}]}, ["v/libdeep.so.3"]),
        ({"link": ["script"]}, ["libscript.so", "v/libdeep.so.3"]),
    ],
)
def test_only_libraries_that_may_be_linked_are_sent_with_what_they_need(tmp_path, fields, kept):
    files = {"op.c": "", "flags": "-lfast", "op.so": "", "dist/op-1-py3-none-any.whl": "", "v/odd.so": ""}
    files |= {"libscript.so": "INPUT(libdeep.so.3)", "libfast.so.1": "a copy with no record"}
    files |= {"tensorflow-2.19.1-cpu-linux-x86_64/libfast.so": "a copy with no record"}
    deep = library("v/libdeep.so.3", 1, "libdeep.so.3", function="deeper")
    fast = library("v/libfast.so", "deeper()", "libfast.so.1", flags="-xnone v/libdeep.so.3")

    assert uploaded(tmp_path, files, setup=f"{deep} && {fast}", request=linking(**fields)) == sorted(
        ["flags", "op.c", *kept]
    )


def test_a_recorded_output_is_sent_only_where_it_is_the_input(tmp_path):
    write(tmp_path, dict.fromkeys(["op.c", "libcopy.so", "libcore.so", "libtensorflow.tar.gz", "out/libown.so"], "x"))
    for name in ("libcopy.so", "libcore.so", "libtensorflow.tar.gz", "out/libown.so"):
        record(tmp_path / name, is_copy=name == "libcopy.so")
    request = linking(link=["copy", "core", "own"])

    assert uploaded(tmp_path, {"libown.a": ""}, request=request) == ["libcore.so", "libown.a", "op.c"]
    assert "libcopy.so" in uploaded(tmp_path, {}, request=linking(link=["libcopy.so"]))
    assert "libcopy.so" not in uploaded(tmp_path, {".tffarmignore": "!*.so\n"}, request=request)
    assert "libcopy.so" in uploaded(tmp_path, {"libcopy.so": "the user's own now"}, request=request)


def test_a_bazel_workspace_keeps_every_library_but_its_outputs(tmp_path):
    files = dict.fromkeys(["op.so", "out/op.so", "libglobbed.so", "libnamed.so", "libmade.so", "demo"], "")
    write(tmp_path, files | {"BUILD": 'cc_binary(name = "op.so", srcs = ["libnamed.so"]) cc_binary(name = "demo")'})
    for name in ("libnamed.so", "libmade.so", "demo"):
        record(tmp_path / name, is_copy=False)

    assert uploaded(tmp_path, {}, request={"kind": "bazel"}) == ["BUILD", "libglobbed.so", "libnamed.so"]


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        (
            (10**6, 10**13, 9),
            r"1,000,000 bytes \(TFFARM_MAX_UPLOAD_SIZE.* data/huge.bin \(1,0[0,]+ bytes\), data/b.bin",
        ),
        ((10**13, 10**6, 9), r"TFFARM_MAX_UNPACKED_SIZE.* data/huge.bin"),
        ((10**13, 10**13, 2), r"limit of 2 files.* data/ \(2\), \./ \(1\)"),
    ],
)
def test_an_oversized_folder_is_refused_before_it_is_read(tmp_path, limits, cause):
    write(tmp_path, {"a.c": "", "data/b.bin": "bb"}, "truncate -s 1000000000000 data/huge.bin")
    known = UploadLimits(**dict(zip(("max_upload_size", "max_unpacked_size", "max_files"), limits, strict=True)))

    with pytest.raises(TooLargeError, match=cause), packed(tmp_path, {}, lambda: known):
        pass


def test_the_usual_limits_are_the_default_settings():
    assert vars(DEFAULT_LIMITS) == {name: Settings.model_fields[name].default for name in vars(DEFAULT_LIMITS)}


def test_a_command_gets_its_build_files_data_and_libraries_but_no_earlier_download_or_cmake_cache(tmp_path):
    needed = ["Makefile", "data/table.bin", "op.c", "scripts/build.sh", "vendor/libvendor.so"]
    stale = ["build/CMakeCache.txt", "pkg/op.so", "tensorflow-2.19.1-cpu-linux-x86_64/pkg/op.so"]
    write(tmp_path, dict.fromkeys([*needed, *stale], "text"))
    record(tmp_path / "pkg/op.so", is_copy=False)

    assert uploaded(tmp_path, {}, request={"command": "cc -shared op.c -o pkg/op.so"}) == needed
    with packed(tmp_path, {"command": "cc -shared op.c -o pkg/op.so"}) as archive:
        assert b'"is_used": true' not in archive.read()


def test_an_ignored_script_or_patch_that_the_request_names_is_reported(tmp_path):
    write(tmp_path, {".gitignore": "local.*\n", "op.c": "", "local.sh": "", "local.patch": ""})

    with packed(tmp_path, {"command": "true&&sh ./local.sh;make", "patches": ["local.patch"]}) as archive:
        assert archive.read().count(b'"reason": "ignored", "is_used": true') == 2
