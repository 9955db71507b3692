import pytest

from tffarm.errors import InvalidInputError
from tffarm.targets.bazel import choose_bazel
from tffarm.targets.packages import pinned
from tffarm.targets.source_releases import source_releases

WORKSPACE = {"kind": "bazel", "tensorflow": "2.19.1", "sources": {"files": {"BUILD": ""}}}
FROM_SOURCE = {"tensorflow": "2.19.1", "from_source": {}}


@pytest.mark.parametrize(
    ("wanted", "chosen", "is_noted"),
    [
        ("6.5.0", "6.5.0", False),
        ("7.x", "7.7.1", False),
        ("latest", "9.0.0", False),
        ("8.3.1", "8.7.0", True),
        ("6.1.0", "6.5.0", True),
        ("6.6.0", "6.5.0", True),
        ("7.0.0rc2", "7.4.1", True),
        ("3.1.0", "5.4.1", True),
        ("10.0.0-pre.20260101.1", "9.0.0", True),
    ],
)
def test_a_version_gets_the_nearest_bazel(wanted, chosen, is_noted):
    choice = choose_bazel(wanted, lambda _: None)
    assert (choice.version, bool(choice.notes)) == (chosen, is_noted)


def test_a_windows_bazelversion_is_read_and_a_substitute_is_named(farm):
    files = {"BUILD": "", ".bazelversion": "\ufeff6.1.9\r\n# a comment\r\n"}
    (note,) = farm.client.dry_run(WORKSPACE | {"sources": {"files": files}}).warnings
    assert "Bazel 6.1.9 cannot be installed here, so this build uses the nearest, 6.5.0" in note.message


def test_every_release_from_2_14_to_2_22_has_its_compiler_and_a_bazel_of_its_series():
    assert list(source_releases()) == [f"2.{minor}" for minor in range(14, 23)]
    for row in source_releases().values():
        assert any("/clang-1" in pin for pin in pinned(row.clang).packages)
        assert choose_bazel(row.bazel, lambda _: None).version[0] == row.bazel[0]


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (WORKSPACE | {"sources": None}, "needs `sources`"),
        (WORKSPACE | {"sources": {"files": {"a.cc": ""}}}, "no BUILD"),
        (WORKSPACE | {"sources": {"files": {"BUILD": "", ".bazelversion": "six"}}}, "'six', which is not a Bazel"),
        (WORKSPACE | {"kind": None, "targets": ["//:a"]}, 'set `kind` to "bazel"'),
        (WORKSPACE | {"libraries": [{"name": "a", "srcs": ["*"]}]}, "`libraries` does not apply"),
        (WORKSPACE | {"platform": "linux-aarch64"}, "linux-x86_64 only"),
        (WORKSPACE | {"against_build": "0123"}, "There is no build '0123'"),
        (FROM_SOURCE | {"tensorflow": "2.10.1"}, "2.14 to 2.22 can"),
        (FROM_SOURCE | {"kind": "bazel", "sources": {"files": {"BUILD": ""}}}, "`from_source` does not apply"),
        (FROM_SOURCE | {"from_source": {"abi": 0}}, "The fields are cudnn, cpu_flags"),
        (FROM_SOURCE | {"from_source": {"cudnn": "9"}}, "needs `cuda`"),
        (FROM_SOURCE | {"from_source": {"cpu_flags": ["-march=native"]}}, "the worker's processor"),
        (FROM_SOURCE | {"from_source": {"cpu_flags": ["-mavx --config=dbg"]}}, "cpu_flags"),
        (FROM_SOURCE | {"from_source": {"patches": ["fix.patch"]}}, "'fix.patch', which is not a file"),
        (FROM_SOURCE | {"from_source": {"monolithic": True}, "outputs": ["framework"]}, "no framework library"),
    ],
)
def test_a_request_that_cannot_work_is_refused_at_once(farm, request_, reason):
    with pytest.raises(InvalidInputError, match=reason):
        farm.client.dry_run(request_)
