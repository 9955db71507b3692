"""Every file that a local build would use is compiled, or named."""

import json

import pytest

from tests.harness.farms import serve
from tests.harness.folders import GIT, library, write
from tests.harness.ops import call, link_to, tar_of, unique_c
from tffarm.client.packing.upload import packed
from tffarm.disk.backports import tarfile
from tffarm.errors import InvalidInputError, TooLargeError

REQUEST = {"tensorflow": "2.19.1"}
OPTIONAL = "#if __has_include({0})\n#include {0}\n#endif\n"
KERNEL = "int f(void) { return 7; }\n"


def project(srcs, more=""):
    return {"tffarm.toml": f'[[libraries]]\nname = "op"\nsrcs = {json.dumps(srcs)}\n{more}'}


def warnings(farm, sources):
    return [f"{warning.code}: {warning.message}" for warning in farm.client.dry_run(REQUEST, sources).warnings]


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        ({".gitignore": "lib/\n", "lib/k.c": KERNEL}, "git init -q && git add -f ."),
        (
            {".gitignore": "build/\n", "build/k.c": '#include "beside.h"\n', "src/beside.h": KERNEL},
            "ln -s ../build/k.c src/kernel.c; ln -s ../build/k.c src/twin.c",
        ),
        ({".gitignore": "build/\n", "build/k/k.c": KERNEL}, "ln -s build/k kernels"),
        ({"third/k/k.c": KERNEL} | project(["*.c", "kernels/*.c"]), 'ln -s "$PWD/third/k" kernels'),
    ],
    ids=["tracked", "link into ignored", "link to an ignored folder", "linked folder"],
)
def test_a_file_is_compiled_once(farm, tmp_path, files, setup):
    build = farm.client.build(REQUEST, write(tmp_path, files | {"op.c": "int x;"}, setup))

    assert (build.state, build.warnings) == ("succeeded", [])
    assert call(farm.client.download(build.artifacts[0], tmp_path)) == 7


@pytest.mark.parametrize(
    ("files", "setup", "named"),
    [
        ({"op.c": OPTIONAL.format('"config.h"'), "config.h": ""}, "", "config.h"),
        ({"op.c": OPTIONAL.format("<config.h>"), "include/config.h": ""}, "", "include/config.h"),
        ({"op.c": '#define T "../build/table"\n#include T\n', "build/table": ""}, "mkdir s; mv op.c s", "build/table"),
        (
            {"op.c": OPTIONAL.format("<a/b.h>"), "build/a/b.h": ""} | project(["op.c"], 'cxx_flags = ["-Ibuild"]'),
            "",
            "build/a/b.h",
        ),
        ({"build/gen.cc": "", "build/CMakeFiles/id.c": "", "build/log": ""}, "", "build/gen.cc"),
        ({"build/a.c": "", "build/b.c": ""} | project(["**/*.c"], 'exclude = ["build/b.c"]'), "", "build/a.c"),
        ({"k/a.c": "", "k/gen.c": ""} | project(["op.c", "linked/*.c"]), "ln -s k linked", "k/gen.c"),
        ({"libv.a": ""} | project(["op.c"], 'link = ["v"]'), library("libv.so", 1), "libv.so"),
        (
            {"old/libv.so": "old"} | project(["op.c"], 'link = ["v"]'),
            "git init -q; git add -f old; echo new > libv.so",
            "libv.so",
        ),
        ({"build/k.cp": ""}, "", "build/k.cp"),
        ({"src/pyvenv.cfg": "", "src/k.c": "", "src/lib/other.c": ""}, "", "src/k.c"),
        (project(["*.c", "kernels/*.c"]), "ln -s missing kernels", "kernels"),
        ({"op.c": OPTIONAL.format('"../common.h"'), "../common.h": ""}, "", "../common.h"),
        (
            {"../module/k.c": ""},
            f"(cd ../module; git init -q; git add .; {GIT} commit -qm k); git init -q; "
            f"{GIT} submodule -q add ../module kernels; git submodule -q deinit -f kernels",
            "kernels",
        ),
    ],
)
def test_a_file_that_stays_behind_is_named(farm, tmp_path, files, setup, named):
    write(tmp_path / "top", {".gitignore": "config.h\nbuild/\ngen.c\n*.so\n", "op.c": ""} | files, setup)

    (warning,) = [one for one in warnings(farm, tmp_path / "top") if one.startswith("files-left-out")]
    assert warning.endswith(f": {named}.")


def test_a_string_that_happens_to_name_an_ignored_file_is_no_include(farm, tmp_path):
    write(tmp_path, {".gitignore": "*.log\n", "op.c": '#define LOG "debug.log"\n', "debug.log": ""})

    assert warnings(farm, tmp_path) == []


def test_where_git_refuses_the_repository_the_warning_says_so(farm, tmp_path):
    write(
        tmp_path, {".gitignore": "lib/\n", "op.c": "", "lib/k.c": ""}, "git init -q; git add -f .; echo x > .git/index"
    )

    (warning,) = warnings(farm, tmp_path)
    assert warning.endswith("Git could not be asked whether it tracks it: lib/k.c.")


def test_a_header_beside_a_single_file_is_named(farm, tmp_path):
    write(tmp_path, {"op.c": OPTIONAL.format('"config.h"'), "config.h": "", "other.h": ""})

    assert warnings(farm, tmp_path / "op.c") == ["files-left-out: Included, but outside what was sent: config.h."]


def test_the_warning_reaches_the_verdict_and_ignored_files_that_do_not_matter_leave_a_hit(farm, tmp_path):
    files = {".gitignore": "config.h\nbuild/\n.venv/\n", "op.c": unique_c() + OPTIONAL.format('"config.h"')}
    first = farm.client.build(REQUEST, write(tmp_path, files | project(["*.c"])))

    write(tmp_path, dict.fromkeys([".venv/pyvenv.cfg", ".venv/a.c", "build/a.c", "build/a.h"], ""), "ln -s no .#op.c")
    assert farm.client.build(REQUEST, tmp_path).id == first.id

    warned = farm.client.build(REQUEST, write(tmp_path, {"config.h": ""}))
    assert [build.artifacts[0].link_check.verdict for build in (first, warned)] == ["pass", "warn"]
    assert warnings(farm, write(tmp_path, {".tffarmignore": "config.h\n"})) == []


def test_a_link_to_a_missing_source_is_refused_from_a_folder_and_from_an_archive(farm, tmp_path):
    folder = write(tmp_path, {"op.c": ""}, "ln -s /no/such/file.cc kernel.cc")
    for sources in (folder, tar_of({"op.c": "", "kernel.cc": link_to("build/gen.cc")})):
        with pytest.raises(InvalidInputError, match=r"A link that leads nowhere: kernel\.cc"):
            farm.client.dry_run(REQUEST, sources)


def test_a_refusal_names_the_ignored_file_that_caused_it(farm, tmp_path):
    write(tmp_path, {".gitignore": "*.so\n", "op.c": "", "v.so": ""} | project(["op.c"], 'link = ["v.so"]'))

    with pytest.raises(InvalidInputError, match=r"not a file of the sources.* Ignored by Git.*: v\.so"):
        farm.client.dry_run(REQUEST, tmp_path)


@pytest.mark.parametrize("name", ["TFFARM.TOML", "tffarm.toml.txt", ".tffarm.toml", "tffarm.yml", "src/tffarm.toml"])
def test_a_project_file_that_is_not_read_is_mentioned(farm, tmp_path, name):
    write(tmp_path, {"op.c": "", name: 'tensorflow = "2.19.1"'})

    assert warnings(farm, tmp_path) == [f"project-file-not-read: The farm does not read {name}."]
    with pytest.raises(InvalidInputError, match=f"`tensorflow` is required.* does not read {name}"):
        farm.client.dry_run({}, tmp_path)


def test_the_command_the_client_and_load_ops_packer_share_one_build(farm, tmp_path):
    files = {".gitignore": "lib/\n", "lib/k.c": KERNEL, "op.c": unique_c(), "old.so": "", "lib/new.c": ""}
    write(tmp_path, files, "git init -q && git add -f lib/k.c")

    builds = [json.loads(farm.run("build", "--json", "--tensorflow=2.19.1", cwd=tmp_path).stdout)["id"]]
    builds.append(farm.client.build(REQUEST, tmp_path).id)
    with packed(tmp_path, REQUEST | {"platform": "linux-x86_64", "cuda": None}) as archive:
        builds.append(farm.client.build(REQUEST, archive).id)
    assert len(set(builds)) == 1


def test_the_command_reads_what_tar_compresses_and_names_another_format(farm, tmp_path):
    write(tmp_path, {"op/op.c": unique_c()}, "tar czf op.TGZ op && cp op.TGZ download && printf 'Rar!\\32\\7' > op.rar")
    first = farm.client.build(REQUEST, tmp_path / "op")
    for ending in ("xz", "bz2", "zst"):
        with tarfile.open(tmp_path / f"op.tar.{ending}", f"w:{ending}") as tar:
            tar.add(tmp_path / "op", "op")

    for name in ("op.TGZ", "download", "op.tar.xz", "op.tar.bz2", "op.tar.zst"):
        assert farm.client.dry_run(REQUEST, tmp_path / name).build.id == first.id
    refused = farm.run("build", tmp_path / "op.rar")
    assert (refused.returncode, "a RAR archive" in refused.stderr) == (2, True)


def test_a_folder_is_measured_against_the_farms_own_limit(tmp_path):
    folder = write(tmp_path / "op", {"op.c": "", "model.bin": " " * 200_000})
    with serve(tmp_path / "data", "--no-worker", max_upload_size="100kB") as small:
        with pytest.raises(TooLargeError, match=r"limit of 100,000 bytes.* model\.bin \(200,000 bytes\)"):
            small.client.submit(REQUEST, folder)
        assert "model.bin (200,000 bytes)" in small.run("build", folder).stderr

        write(folder, {}, "truncate -s 1T model.bin")
        with (
            pytest.raises(TooLargeError, match="limit of 100,000 bytes"),
            packed(folder, REQUEST, small.client.limits, lazy_limits=True),
        ):
            pass
