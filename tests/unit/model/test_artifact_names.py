import pytest

from tffarm.errors import InvalidInputError
from tffarm.model.artifact_names import is_artifact_name
from tffarm.model.request import parse_request


@pytest.mark.parametrize("name", ["op.so", "pkg/ops/_warp.so", "src/.libs/libé.so.1", "build/lib.linux-x86_64/a b.so"])
def test_a_name_may_have_folders(name):
    assert is_artifact_name(name)


@pytest.mark.parametrize(
    "name",
    [
        *("", "/op.so", "../op.so", "a/../../op.so", "./op.so", "a//op.so", "a/", "a\\op.so", "C:/op.so", "a/.envrc"),
        *(".git/hooks/pre-commit", "a/.GIT/op.so", "$LIB/op.so", "op.so\n", "é" * 200, "a/" * 600 + "op.so"),
    ],
)
def test_a_name_leads_nowhere_else(name):
    assert not is_artifact_name(name)


@pytest.mark.parametrize(
    ("names", "reason"),
    [(["../op"], "will not do"), ([".git/op"], "leads into .git"), (["op", "op.so/inner"], "both a library and")],
)
def test_a_librarys_name_is_refused_if_it_cannot_be_a_path(names, reason):
    with pytest.raises(InvalidInputError, match=reason):
        parse_request({"tensorflow": "2.19.1", "libraries": [{"name": name, "srcs": ["a.c"]} for name in names]})
