"""Which wheels a Python environment gets, from an index in memory."""

import io
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from zipfile import ZipFile

import pytest

from tests.harness.indexes import filename, serving, wheel
from tffarm.errors import InvalidInputError
from tffarm.platforms import Platform
from tffarm.targets.environments import resolve_environment
from tffarm.targets.index import PublishedWheel
from tffarm.targets.packages import PackageSet, pinned
from tffarm.targets.wheel import ListedWheel, Wheel

LINUX = Platform.LINUX_X86_64


class MemoryIndex:
    def __init__(self):
        self._files = {}

    def add(self, name, version, *requires, day=0, tag="py3-none-any", python=None, yanked=None):
        """Publish a wheel, `day` days after TensorFlow."""
        file = f"{name}-{version}-{tag}.whl"
        listed = ListedWheel(distribution=name, version=version, filename=file, sha256="0" * 64, yanked=yanked)
        uploaded = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day)
        self._files[listed] = PublishedWheel(listed, python, uploaded), requires
        return self.identify(listed)

    def published(self, distribution):
        return [file for file, _ in self._files.values() if file.wheel.distribution == distribution]

    def identify(self, listed):
        return Wheel(**dict(listed))

    @contextmanager
    def browse(self, listed):
        with ZipFile(io.BytesIO(), "w") as archive:
            lines = [f"Requires-Dist: {requirement}\n" for requirement in self._files[listed][1]]
            archive.writestr("a.dist-info/METADATA", "".join(lines))
            yield archive

    def resolve(self, *requires):
        tensorflow = self.add("tensorflow", "1.15.5", *requires)
        return resolve_environment(self, lambda specs: PackageSet(name="", packages=specs), tensorflow, "3.7", [])

    def chosen(self, *requires):
        return {one.distribution: one.version for one in self.resolve(*requires).wheels if one.version != "1.15.5"}


@pytest.fixture
def index():
    return MemoryIndex()


def test_a_dependency_is_the_newest_of_tensorflows_day_or_else_the_first_after_it(index):
    for version, day in (("3.1", -90), ("3.14", -1), ("4.0", 500)):
        index.add("protobuf", version, day=day)
    for version, day in (("1.0", 10), ("2.0", 20)):
        index.add("late", version, day=day)

    assert index.chosen("protobuf>=3", "late") == {"protobuf": "3.14", "late": "1.0"}


@pytest.mark.parametrize(
    "unsuitable",
    [
        {"tag": "cp38-cp38-manylinux1_x86_64"},
        {"tag": "cp37-cp37m-win_amd64"},
        {"tag": "cp37-cp37m-manylinux_2_34_x86_64"},
        {"python": ">=3.8"},
        {"yanked": ""},
    ],
)
def test_a_wheel_that_does_not_suit_the_sandbox_is_passed_over(index, unsuitable):
    index.add("numpy", "1.0", tag="cp37-cp37m-manylinux1_x86_64")
    index.add("numpy", "2.0", **unsuitable)

    assert index.chosen("numpy") == {"numpy": "1.0"}


def test_markers_extras_and_conflicts_are_followed(index):
    index.add("a", "2", "b<1")
    index.add("a", "1", "c; extra == 'more'", "absent; extra == 'other'", "absent; python_version > '3.7'")
    index.add("b", "1")
    index.add("c", "1")

    assert index.chosen("a[more]", "b") == {"a": "1", "b": "1", "c": "1"}


def test_a_requirement_with_no_wheel_is_refused_by_name(index):
    with pytest.raises(InvalidInputError, match=r"Python 3\.7: no wheel satisfies absent>=2"):
        index.resolve("absent>=2")


def test_the_interpreter_is_pinned_unless_conda_forge_must_add_what_was_never_a_wheel(index):
    index.add("gast", "0.3.3")

    assert index.resolve("gast").interpreter.packages == pinned("command/python-3.7").packages
    assert index.resolve("gast==0.2.2").interpreter.packages[1:] == ("gast ==0.2.2",)


def test_a_release_has_a_wheel_for_each_python_and_refuses_another_by_name(tmp_path):
    with serving(files={name: wheel(name) for name in (filename("2.19.1"), filename("2.19.1", "311"))}) as server:
        releases, _ = server.releases(tmp_path)
        release = releases.find("2.19.1", LINUX)

        assert releases.for_python(release, LINUX, "3.9") == release
        assert releases.for_python(release, LINUX, "3.11").wheel.filename == filename("2.19.1", "311")
        with pytest.raises(InvalidInputError, match=r"on Python 3\.10\. .* may be 3\.9, 3\.11\."):
            releases.for_python(release, LINUX, "3.10")
