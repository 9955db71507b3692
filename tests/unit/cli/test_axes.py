import pytest

from tffarm.cli.axes import expand, option_axes
from tffarm.errors import InvalidInputError

LINUX, MAC = "linux-x86_64", "macos-arm64"


def cells(matrix):
    return [tuple(target.values()) for target in matrix.targets]


def test_an_option_takes_commas_and_repeats_and_one_that_is_not_given_is_no_axis():
    assert option_axes(tensorflow=["2.15, 2.19", "2.15"], cuda=None, platform=[""]) == {"tensorflow": ["2.15", "2.19"]}


def test_a_projects_lists_are_a_matrix_and_its_single_values_are_left_to_the_farm():
    matrix = expand({}, {"tensorflow": ["2.15", "2.19", "2.15"], "cuda": ["cpu", False, "12.4"], "platform": LINUX})

    assert cells(matrix) == [("2.15", "cpu"), ("2.15", "12.4"), ("2.19", "cpu"), ("2.19", "12.4")]
    assert expand({}, {"tensorflow": "2.19"}).targets == [{}]


def test_an_option_replaces_its_own_axis_however_wrong_that_is():
    matrix = expand({"tensorflow": ["2.22"]}, {"tensorflow": [2.15], "platform": [LINUX, MAC]})

    assert cells(matrix) == [("2.22", LINUX), ("2.22", MAC)]


@pytest.mark.parametrize(
    ("options", "project", "built"),
    [
        ({}, {"cuda": ["cpu", "12.4"], "platform": [LINUX, MAC]}, [("cpu", LINUX), ("cpu", MAC), ("12.4", LINUX)]),
        ({"platform": [MAC]}, {"cuda": ["cpu", "12.4"]}, [("cpu", MAC)]),
        ({}, {"cuda": "12.4", "platform": [LINUX, MAC]}, [(LINUX,)]),
    ],
)
def test_what_cannot_exist_is_left_out_of_a_projects_lists(options, project, built):
    matrix = expand(options, project)

    assert (cells(matrix), matrix.left_out) == (built, ["CUDA 12.4 on macos-arm64"])


@pytest.mark.parametrize(
    ("options", "project"),
    [
        ({"cuda": ["cpu", "12.4"], "platform": [MAC]}, {"tensorflow": ["2.19"]}),
        ({"platform": [MAC]}, {"cuda": ["12.4", "auto"]}),
    ],
)
def test_the_farm_refuses_what_options_ask_for_and_a_matrix_with_nothing_else(options, project):
    matrix = expand(options, project)

    assert (len(matrix.targets), matrix.left_out) == (2, [])


@pytest.mark.parametrize(
    ("project", "cause"),
    [
        ({"platform": []}, "`platform` is an empty list"),
        ({"tensorflow": ["2.19", 2.20]}, "lists 2.2, .* in quotes. As a number"),
        ({"cuda": [True]}, "`cuda` lists True"),
        ({"tensorflow": [["2.19"]]}, "must be in quotes.$"),
    ],
)
def test_a_wrong_list_is_refused(project, cause):
    with pytest.raises(InvalidInputError, match=cause):
        expand({}, project)
