"""Judging a command that reports success by what its compilers did."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm_worker.command.session import CommandRun, require_success, warn_of_ignored_failures
from tffarm_worker.command.wrapper.events import Event
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.context.shell import Outcome

LINK_ERROR = "ld.lld: error: unable to find library -lgone\nclang: error: linker command failed with exit code 1\n"


@pytest.fixture
def tree():
    with closing(SourceTree(TreeLimits(unpacked_bytes=1, files=1))) as tree:
        yield tree


def run_of(*events, output=""):
    return CommandRun(Outcome(0, output), events, SimpleNamespace(tensorflow="2.19.1", cuda=None))


def warnings_of(run):
    warnings = []
    warn_of_ignored_failures(run, SimpleNamespace(warn=warnings.append))
    return [warning.message.partition(": ")[2] for warning in warnings]


def test_a_library_that_does_not_link_fails_the_build_unless_artifacts_says_what_is_wanted(tree):
    run = run_of(Event("failed", "temporal/a.so", LINK_ERROR), Event("linked-library", "b.so"))

    require_success(run, tree, names_artifacts=True)
    with pytest.raises(BuildFailedError, match=r"(?s)failed at temporal/a\.so.*-lgone") as raised:
        require_success(run, tree, names_artifacts=False)

    assert raised.value.failure.kind == "link"


@pytest.mark.parametrize("path", ["/tmp/x/a.so", "build/temp.linux-x86_64-3.9/test_compile/a.so", "a_test"])
def test_a_probe_or_a_program_that_does_not_link_is_only_a_warning(tree, path):
    run = run_of(Event("failed", path, LINK_ERROR))

    require_success(run, tree, names_artifacts=False)

    assert warnings_of(run) == [f"{path}: ld.lld: error: unable to find library -lgone"]


def test_a_search_by_ctypes_that_finds_nothing_is_no_failure():
    assert warnings_of(run_of(Event("failed", "/tmp/tmpk3_x9a0z", LINK_ERROR))) == []


def test_a_link_that_a_later_attempt_makes_good_has_not_failed():
    assert run_of(Event("failed", "a.so", LINK_ERROR), Event("linked-library", "a.so")).failures == {}


def test_an_error_of_make_that_a_script_ignores_is_a_warning():
    error = "make[1]: *** No rule to make target 'b.cc', needed by 'b.so'."

    assert warnings_of(run_of(output=f"cc -shared a.c\n{error}\nDone\n")) == [error]
