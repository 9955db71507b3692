import pytest

from tffarm.errors import InvalidInputError
from tffarm.model.request import parse_inline_sources, parse_request

LIBRARY = {"name": "op", "srcs": ["op.cc"]}


def test_the_request_overrides_the_project_file_field_by_field():
    project = b'\xef\xbb\xbftensorflow = "2.15"\ncuda = "auto"\n[[libraries]]\nname = "op"\nsrcs = ["op.cc"]\n'
    request = parse_request({"tensorflow": "2.19.1"}, project)
    assert (request.tensorflow, request.cuda, request.libraries[0].srcs) == ("2.19.1", "auto", ["op.cc"])


@pytest.mark.parametrize("value", [None, False, "cpu"])
def test_there_are_three_ways_to_turn_off_the_project_files_cuda(value):
    assert parse_request({"tensorflow": "2.19", "cuda": value}, b'cuda = "auto"').cuda is None


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"cuda": True}, 'write "auto", or a version'),
        ({"kind": "wheel"}, "'op', 'libtensorflow', 'bazel'"),
        ({"kind": "from-source"}, "'op', 'libtensorflow', 'bazel'"),
        ({"platfrom": "linux-x86_64"}, "platfrom.*platform"),
        ({"libraries": [LIBRARY | {"define": []}]}, "define.*defines"),
        ({"libraries": [LIBRARY, LIBRARY]}, "two libraries are named op"),
        ({"libraries": [LIBRARY | {"name": "../op"}]}, "up to 100 letters"),
        ({"libraries": [LIBRARY | {"srcs": []}]}, "srcs"),
        ({"libraries": [LIBRARY | {"cxx_flags": ["-O2\n-g"]}]}, "no line breaks"),
        ({"outputs": ["everything"]}, "outputs"),
        ({"from_source": {"cpu_flags": ["-O3"]}}, "one -m flag"),
        ({"from_source": {"cudnn": "nine"}}, "a version such as 9.3.0"),
    ],
)
def test_a_wrong_field_is_refused_with_what_to_write(fields, reason):
    with pytest.raises(InvalidInputError, match=reason):
        parse_request({"tensorflow": "2.19"} | fields)


def test_a_missing_version_says_where_to_set_it():
    with pytest.raises(InvalidInputError, match=r"with --tensorflow or in tffarm\.toml"):
        parse_request({})


def test_a_refusal_blames_the_project_file_only_for_its_own_values():
    with pytest.raises(InvalidInputError, match=r"^In tffarm\.toml, "):
        parse_request({"tensorflow": "2.19"}, b"cuda = true")
    with pytest.raises(InvalidInputError, match=r"^(?!.*tffarm\.toml)"):
        parse_request({"tensorflow": "2.19", "cuda": True}, b'cuda = "auto"')


@pytest.mark.parametrize(
    ("project", "reason"), [(b"a = ", "not valid UTF-8 TOML"), (b"\xff", "UTF-8"), (b"[sources]", "cannot hold")]
)
def test_a_project_file_that_cannot_be_used_is_refused(project, reason):
    with pytest.raises(InvalidInputError, match=reason):
        parse_request({"tensorflow": "2.19"}, project)


def test_inline_sources_are_texts_by_path():
    assert parse_inline_sources({"files": {"op.c": "int a;"}}).files == {"op.c": "int a;"}
    with pytest.raises(InvalidInputError, match="or sent as an archive"):
        parse_inline_sources({"op.c": "int a;"})


def test_a_list_of_one_target_is_that_target_and_a_request_chooses_from_a_longer_one():
    project = b'tensorflow = ["2.15", "2.19"]\ncuda = ["cpu"]\nplatform = ["macos-arm64", "macos-arm64"]'

    request = parse_request({"tensorflow": "2.19"}, project)

    assert (request.tensorflow, request.cuda, request.platform) == ("2.19", None, "macos-arm64")
    with pytest.raises(InvalidInputError, match=r"In tffarm\.toml, `tensorflow`: .* name one"):
        parse_request({}, project)
    with pytest.raises(InvalidInputError, match="`cuda`: the list is empty"):
        parse_request({"tensorflow": "2.19", "cuda": []})
