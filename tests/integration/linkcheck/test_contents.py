"""Wheels, jars, tarballs and folders."""

import gzip
import io
import tempfile
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness.binaries import CALLS_F, DEFINES_F, LINUX, ORIGIN, causes, only_error
from tffarm.disk.backports import tarfile
from tffarm.errors import InvalidInputError, TooLargeError
from tffarm.linkcheck.archives import Limits
from tffarm.linkcheck.contents import open_contents
from tffarm.linkcheck.members import check_members
from tffarm.linkcheck.target import Against

ANY = Against(platform="linux-x86_64", any_platform=True)
FORMATS = ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz", "tar.zst"]


def check(path, against=LINUX, **limits):
    limits = Limits(**limits)
    with open_contents(path, path.name, limits) as members:
        reports = check_members(members, against, limits)
    return {report.path.partition("/")[2]: report for report in reports}


def verdicts(*arguments):
    return {name: report.verdict for name, report in check(*arguments).items()}


def pack(path, members, format="zip"):
    """Make an archive. A member is bytes, a file to copy, or as text the target of a link."""
    members = {name: value.read_bytes() if hasattr(value, "read_bytes") else value for name, value in members.items()}
    if format == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, value in members.items():
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o120777 if isinstance(value, str) else 0o100644) << 16
                archive.writestr(member, value, zipfile.ZIP_DEFLATED)
        return path
    with tarfile.open(path, "w:" + format[4:]) as archive:
        for name, value in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(value, str):
                member.type, member.linkname = tarfile.SYMTYPE, value
            else:
                member.size = len(value)
            archive.addfile(member, None if member.issym() else io.BytesIO(value))
    return path


@pytest.fixture
def package(make):
    library = make.library("libf.so.1", DEFINES_F)
    return {
        "op é/op.so": make.library("op.so", CALLS_F, library, ORIGIN + "/../lib"),
        "broken": make.library("broken.so", CALLS_F),
        "lib/libf.so.1.2": library,
        "lib/libf.so.1": "libf.so.1.2",
        "notes.so": b"not a library",
    }


@pytest.mark.parametrize("format", ["zip", "tar"])
def test_a_git_lfs_pointer_in_an_archive_hides_the_library_behind_it(make, format):
    library = make.library("libf.so.1", DEFINES_F)
    op = make.library("op.so", CALLS_F, library, ORIGIN + ":$ORIGIN/lib")
    members = {"op.so": op, "libf.so.1": b"version https://git-lfs.github.com/spec/v1\n", "lib/libf.so.1": library}

    assert verdicts(pack(make.path("ops"), members, format)) == {"op.so": "fail", "lib/libf.so.1": "pass"}


@pytest.mark.parametrize("format", FORMATS)
def test_an_archive_is_recognised_by_content_and_keeps_its_layout(make, package, format):
    found = verdicts(pack(make.path("download"), package, format))
    assert found == {"broken": "fail", "lib/libf.so.1.2": "pass", "op é/op.so": "pass"}


def test_a_folder_gives_each_binary_once_and_opens_its_wheels(make):
    library = make.library("dist/lib/libf.so.1", DEFINES_F)
    make.path("dist/lib/libf.so").symlink_to("libf.so.1")
    make.path("dist/loop").symlink_to(".")
    make.path("dist/linked.so").symlink_to(make.library("outside.so", CALLS_F))
    pack(make.path("dist/p.whl"), {"p/op.so": library})
    assert verdicts(make.path("dist")) == {"linked.so": "fail", "p.whl/p/op.so": "pass", "lib/libf.so.1": "pass"}


def test_a_tars_hard_link_is_a_file(make):
    op = make.library("t/op.so", CALLS_F, make.library("t/libf.so", DEFINES_F), ORIGIN)
    make.path("t/a-copy.so").hardlink_to(make.path("t/libf.so"))
    with tarfile.open(make.path("t.tar"), "w") as archive:
        archive.add(op.parent, ".")
    assert verdicts(make.path("t.tar")) == {"a-copy.so": "pass", "libf.so": "pass", "op.so": "pass"}


def test_a_wheels_data_folder_is_merged_as_pip_merges_it(make):
    library = make.library("libf.so", DEFINES_F)
    members = {"p-1.data/purelib/p/op.so": make.library("op.so", CALLS_F, library, ORIGIN), "p/libf.so": library}
    assert verdicts(pack(make.path("p.whl"), members)) == {"p/libf.so": "pass", "p/op.so": "pass"}


def test_a_wheel_is_held_to_the_platform_of_its_tag(make):
    members = {"elf.so": make.library("elf.so", DEFINES_F), "mac.so": make.dylib("mac.so", DEFINES_F)}
    assert verdicts(pack(make.path("plain.zip"), members), ANY) == {"elf.so": "pass", "mac.so": "pass"}
    members["p-1.dist-info/WHEEL"] = b"Wheel-Version: 1.0\r\nTag: py3-none-macosx_11_0_arm64\r\n"
    assert verdicts(pack(make.path("p.whl"), members), ANY) == {"elf.so": "fail", "mac.so": "pass"}


def test_a_jar_may_carry_other_platforms_only_beside_the_targets(make):
    members = {"META-INF/MANIFEST.MF": b"", "darwin/jni.dylib": make.dylib("jni.dylib", DEFINES_F)}
    assert verdicts(pack(make.path("jni"), members)) == {"darwin/jni.dylib": "fail"}
    members["linux/jni.so"] = make.library("jni.so", DEFINES_F)
    assert verdicts(pack(make.path("jni"), members)) == {"darwin/jni.dylib": "warn", "linux/jni.so": "pass"}


def test_a_vendored_library_is_checked_as_its_op_loads_it(make):
    middle = make.library("p/libs/libg.so", CALLS_F, make.library("p/libs/libf.so", DEFINES_F))
    only_error(check(make.path("p"))["libs/libg.so"], "library-not-found")
    make.library("p/op.so", "", middle, "-Wl,--disable-new-dtags", ORIGIN + "/libs")
    report = check(make.path("p"))["libs/libg.so"]
    assert (report.verdict, [finding.code for finding in report.findings]) == ("pass", ["not-self-contained"])


def test_one_corrupt_member_does_not_hide_the_others(make):
    good = make.library("good.so", DEFINES_F)
    reports = check(pack(make.path("p.whl"), {"cut.so": good.read_bytes()[:900], "good.so": good}))
    assert {name: causes(report) for name, report in reports.items()} == {
        "cut.so": ["unreadable-binary"],
        "good.so": [],
    }


def test_an_archive_without_binaries_is_not_a_pass(make):
    with pytest.raises(InvalidInputError, match="holds no library or program"):
        check(pack(make.path("p.whl"), {"a.py": b""}))


@pytest.mark.parametrize("format", ["zip", "tar"])
def test_nothing_is_written_or_read_outside_the_unpacked_folder(make, monkeypatch, format):
    make.path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(make.path("scratch")))
    library = make.library("libf.so", DEFINES_F)
    op = make.library("op.so", CALLS_F, library, ORIGIN)
    with pytest.raises(InvalidInputError, match="leads outside"):
        check(pack(make.path("up"), {"../op.so": op}, format))
    members = {
        "out": "..",
        "out/link": "x",
        "a": ".",
        "a/b": "..",
        "b/link": "x",
        "libf.so": "../../libf.so",
        "op.so": op,
    }
    only_error(check(pack(make.path("links"), members, format))["op.so"], "library-not-found")
    assert list(make.path("scratch").iterdir()) == []


@pytest.mark.parametrize("format", FORMATS)
def test_the_limits_stop_an_archive_that_unpacks_to_too_much(make, format):
    padded = make.library("op.so", DEFINES_F).read_bytes() + bytes(3 << 20)
    archive = pack(make.path("bomb"), {"op.so": padded, "a": b"", "b": b""}, format)
    assert verdicts(archive) == {"op.so": "pass"}
    for limit, words in [({"size": 1 << 20}, "1,048,576 bytes"), ({"files": 2}, "2 files"), ({"seconds": 0}, "0 s")]:
        with pytest.raises(TooLargeError, match=words):
            check(archive, **limit)


def test_a_tar_header_cannot_ask_for_gigabytes(make):
    header = tarfile.TarInfo("pax")
    header.type, header.size = tarfile.XHDTYPE, 4 << 30
    make.path("bomb").write_bytes(gzip.compress(header.tobuf(tarfile.USTAR_FORMAT) + bytes(1 << 20)))
    with pytest.raises(InvalidInputError, match="impossible size"):
        check(make.path("bomb"))


def test_archives_inside_archives_have_an_end(make):
    archive = make.library("op.so", DEFINES_F)
    for name in ["1.jar", "2.jar", "3.jar", "4.jar"]:
        archive = pack(make.path(name), {archive.name: archive})
    assert verdicts(make.path("3.jar")) == {"2.jar/1.jar/op.so": "pass"}
    with pytest.raises(TooLargeError, match="inside more than"):
        check(archive)


@pytest.mark.parametrize("format", FORMATS)
def test_a_truncated_archive_is_refused(make, package, format):
    data = pack(make.path("whole"), package, format).read_bytes().rstrip(b"\0")
    for length in [*range(512, len(data) - 8, 512), len(data) - 8]:
        make.path("cut").write_bytes(data[:length])
        with pytest.raises(InvalidInputError, match="truncated or corrupt"):
            check(make.path("cut"))


@pytest.mark.parametrize("format", FORMATS)
@settings(derandomize=True, database=None, deadline=None, max_examples=80, suppress_health_check=[*HealthCheck])
@given(random=st.randoms(use_true_random=True))
def test_a_damaged_archive_gives_reports_or_a_clear_error(make, package, format, random):
    data = bytearray(pack(make.path("whole"), package, format).read_bytes())
    for offset in random.sample([*range(200), *range(-300, 0)], 2):
        data[offset] = random.choice([0, 255, random.randrange(256)])
    make.path("damaged").write_bytes(data)
    try:
        outcome = "".join(report.model_dump_json() for report in check(make.path("damaged")).values())
    except InvalidInputError as error:
        outcome = str(error)
    assert "damaged" in outcome
    assert "tffarm-check-" not in outcome
