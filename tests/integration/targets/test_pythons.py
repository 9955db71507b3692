"""Which Pythons a build works with is read from the release's wheels."""

import pytest

from tests.harness.binaries import Binaries
from tests.harness.indexes import filename, serving, wheel
from tffarm.platforms import Platform

LINUX = Platform.LINUX_X86_64


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    make = Binaries(tmp_path_factory.mktemp("frameworks"))

    def built(abi, padding):
        source = f"#include <string>\nchar pad[{padding}] = {{1}}; void f(const std::string&) {{}}"
        return wheel(make.library("lib.so", source, f"-D_GLIBCXX_USE_CXX11_ABI={abi}", language="c++").read_bytes())

    return {"old": built(0, 1), "old, larger": built(0, 9000), "new": built(1, 20000), "absent": b""}


def pythons(tmp_path, wheels, *kinds):
    files = {filename("2.19.1", f"3{minor}"): wheels[kind] for minor, kind in enumerate(kinds, 8)}
    with serving(files=files) as server:
        releases, _ = server.releases(tmp_path)
        return releases.pythons(releases.find("2.19.1", LINUX).origin.wheel, LINUX), server


def test_the_pythons_are_those_whose_wheels_have_the_same_abi(tmp_path, wheels):
    assert pythons(tmp_path, wheels, "old", "new", "old, larger", "old", "new")[0] == ["3.8", "3.10", "3.11"]


@pytest.mark.parametrize("others", [[], ["old, larger"], ["absent"]])
def test_no_python_is_ruled_out_without_another_abi(tmp_path, wheels, others):
    assert pythons(tmp_path, wheels, "old", *others)[0] is None


def test_usually_only_one_more_wheel_is_opened(tmp_path, wheels):
    _, server = pythons(tmp_path, wheels, "old", "old", "old", "old")

    assert server.opened() == {filename("2.19.1", "38"), filename("2.19.1", "311")}
    assert all(part for path, part, _ in server.requests if path.endswith(".whl"))


@pytest.mark.parametrize(("version", "fitting"), [("1.14.0", ["3.3", "3.4", "3.5", "3.6"]), ("2.19.1", None)])
def test_a_build_says_which_pythons_it_fits_where_they_differ(farm, version, fitting):
    planned = farm.client.dry_run({"tensorflow": version, "sources": {"files": {"op.c": "int f;"}}})

    assert planned.target.pythons == fitting
    assert [warning.code for warning in planned.warnings] == (["python-specific-build"] if fitting else [])
