import pytest

from tests.harness.catalogs import plan_of
from tffarm.errors import InvalidInputError

FILES = {"op.cc": ""}


@pytest.mark.parametrize("kind", [{}, {"command": "make"}])
def test_the_tests_are_in_the_key_of_the_build_and_not_of_its_libraries(kind):
    tests = [{"test_command": "a"}, {"test_command": "b"}, {"test_command": "a", "test_requires": ["pytest"]}]

    plans = [plan_of(FILES, **kind, **fields) for fields in tests]

    assert len({plan.key for plan in plans}) == len(tests)
    assert {plan.model_copy(update={"test": None}).key for plan in plans} == {plan_of(FILES, **kind).key}


def test_the_tests_get_the_wheel_that_is_built_against_and_their_requirements():
    plan = plan_of(FILES, test_command="pytest", test_requires=["pytest"], python="3.11")

    environment = plan.test.environment
    assert (environment.python, environment.wheels[0]) == ("3.11", plan.tensorflow.wheel)
    assert "pytest" in [wheel.distribution for wheel in environment.wheels]


def test_the_tests_of_a_macos_build_have_no_environment():
    assert plan_of(FILES, test_command="pytest", platform="macos-arm64").test.environment is None


def test_a_script_loses_its_windows_line_endings():
    assert plan_of(FILES, test_command="a\r\nb\r\n").test.command == "a\nb\n"


@pytest.mark.parametrize("command", [" \n", "a\0b"])
def test_a_blank_or_binary_command_is_refused(command):
    with pytest.raises(InvalidInputError, match="test_command"):
        plan_of(FILES, test_command=command)


def test_an_empty_command_turns_the_tests_off():
    assert plan_of(FILES, test_command="", test_requires=["pytest"]) == plan_of(FILES)
