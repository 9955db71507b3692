"""Which wheels a Python environment gets, from an index in memory."""

import io
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from zipfile import ZipFile

import pytest
from packaging.version import Version

from tests.harness.indexes import filename, serving, wheel
from tffarm.errors import InvalidInputError
from tffarm.platforms import Platform
from tffarm.targets import resolution
from tffarm.targets.environments import Environment, EnvironmentSpec
from tffarm.targets.index import Project, PublishedWheel
from tffarm.targets.packages import PackageSet, pinned
from tffarm.targets.wheel import ListedWheel, Wheel

LINUX = Platform.LINUX_X86_64
BUILD_TOOLS = {"pip": "21.0", "setuptools": "45.0", "wheel": "0.34"}


def solve(specs, platform):
    return PackageSet(name="", packages=[*specs, platform])


class MemoryIndex:
    def __init__(self):
        self._files = {}
        self.sources = {}
        for name, version in BUILD_TOOLS.items():
            self.add(name, version)

    def add(self, name, version, *requires, day=0, tag="py3-none-any", python=None, yanked=None):
        """Publish a wheel, `day` days after TensorFlow."""
        file = f"{name.replace('-', '_')}-{version}-{tag}.whl"
        listed = ListedWheel(distribution=name, version=version, filename=file, sha256="0" * 64, yanked=yanked)
        uploaded = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day)
        self._files[listed] = PublishedWheel(listed, python, uploaded), requires
        return self.identify(listed)

    def project(self, distribution):
        wheels = [file for file, _ in self._files.values() if file.wheel.distribution == distribution]
        first = min((file.uploaded for file in wheels), default=None)
        return Project(wheels, set(map(Version, self.sources.get(distribution, []))), first)

    def identify(self, listed):
        return Wheel(**dict(listed))

    @contextmanager
    def browse(self, listed):
        with ZipFile(io.BytesIO(), "w") as archive:
            lines = [f"Requires-Dist: {requirement}\n" for requirement in self._files[listed][1]]
            archive.writestr("a.dist-info/METADATA", "".join(lines))
            yield archive

    def resolve(self, *requires, **wanted):
        """Resolve an environment whose TensorFlow `requires` these."""
        spec = EnvironmentSpec(tensorflow=self.add("tensorflow", "1.15.5", *requires), python="3.7", **wanted)
        return resolution.resolve_environment(self, solve, spec)

    def chosen(self, *requires, **wanted):
        """Return the versions that were chosen, other than those that every environment gets."""
        usual = {*BUILD_TOOLS.items(), ("tensorflow", "1.15.5")}
        return dict({(one.distribution, one.version) for one in self.resolve(*requires, **wanted).wheels} - usual)


@pytest.fixture
def index():
    return MemoryIndex()


def test_a_dependency_is_the_newest_of_tensorflows_day_or_else_the_first_after_it(index):
    for version, day in (("3.1", -90), ("3.14", -1), ("4.0", 500)):
        index.add("protobuf", version, day=day)
    for version, day in (("0.1", -10), ("1.0", 10), ("2.0", 20)):
        index.add("late", version, day=day)

    assert index.chosen("protobuf>=3", "late>=1") == {"protobuf": "3.14", "late": "1.0"}


def test_a_project_younger_than_tensorflow_is_taken_as_it_was_after_a_year(index):
    for version, day in (("0.0.1", 100), ("1.0", 400), ("2.0", 900)):
        index.add("young", version, day=day)

    assert index.chosen(requirements=["young"]) == {"young": "1.0"}


def test_a_bound_that_names_a_prerelease_still_gets_a_final_version(index):
    index.add("pluggy", "0.13")
    index.add("pluggy", "1.0.dev0")

    assert index.chosen("pluggy<1.0a1") == {"pluggy": "0.13"}


def test_the_bounds_of_the_build_tools_yield_to_a_requirement(index):
    index.add("setuptools", "79.0", day=10)
    index.add("setuptools", "80.0", day=20)
    index.add("packaging", "24.2")
    index.add("pip", "19.0", day=-10)

    assert index.chosen(newest=["setuptools"])["setuptools"] == "79.0"
    assert index.chosen(requirements=["setuptools>=80"])["setuptools"] == "80.0"
    assert index.chosen(requirements=["pip<20"]) == {"pip": "19.0"}


def test_pip_is_newer_than_tensorflow_if_that_of_its_day_is_too_old(index):
    index.add("pip", "19.0", day=-10)
    index.add("pip", "20.3", day=300)
    index.add("pip", "21.0", day=400)

    assert index.chosen() == {"pip": "20.3"}


def test_the_newest_backend_gets_the_newest_of_what_it_requires_and_nothing_else_does(index):
    index.add("backend", "1")
    index.add("backend", "2", "classifiers", day=900)
    for name in ("classifiers", "protobuf"):
        index.add(name, "1")
        index.add(name, "2", day=900)

    chosen = index.chosen("protobuf", requirements=["backend"], newest=["Backend"])

    assert chosen == {"backend": "2", "classifiers": "2", "protobuf": "1"}


def test_a_recent_setuptools_gets_the_packaging_that_it_does_not_declare(index):
    index.add("setuptools", "77.0", day=900)
    index.add("packaging", "20.0")
    index.add("packaging", "24.2", day=800)

    assert index.chosen("packaging", requirements=["setuptools>=77"])["packaging"] == "24.2"


def test_any_requirement_on_tensorflow_is_met_by_the_one_wheel(index):
    index.add("tensorflow-gpu", "2.0")
    index.add("addons", "1", "tensorflow-cpu>=2")

    assert index.chosen(requirements=["TensorFlow_GPU==2.0", "tensorflow<1", "addons"]) == {"addons": "1"}


def test_a_companion_is_the_one_that_was_made_for_the_release(index):
    index.add("tf-keras", "1.13", day=-300)
    index.add("tf-keras", "1.14", "tensorflow>=1.14,<1.15", day=-100)
    index.add("tf-keras", "1.15", "tensorflow>=1.15,<1.16", day=5)
    index.add("tf-keras", "2.0", "tensorflow>=2", day=100)

    assert index.chosen(requirements=["tf-keras"]) == {"tf-keras": "1.15"}


def test_an_extra_of_tensorflow_counts_under_any_of_its_names_if_the_release_has_it(index):
    index.add("cudnn", "9")

    assert index.chosen("cudnn; extra == 'and-cuda'", requirements=["tensorflow-gpu[and-cuda]>=2"]) == {"cudnn": "9"}
    assert index.chosen(requirements=["tensorflow[and-cuda]"]) == {}


def test_another_processor_gets_its_own_wheels_markers_and_interpreter(index):
    index.add("numpy", "1", tag="cp37-cp37m-manylinux2014_aarch64")
    index.add("numpy", "2", tag="cp37-cp37m-manylinux2014_x86_64")
    wanted = {"platform": "linux-aarch64", "requirements": ["numpy", "absent; platform_machine == 'x86_64'"]}

    environment = index.resolve(**wanted)

    assert index.chosen(**wanted) == {"numpy": "1"}
    assert environment.interpreter.packages[-1] == "linux-aarch64"
    assert environment.emulation.native_interpreter.packages == pinned("command/python-3.7").packages


def test_a_native_environment_is_stored_with_the_fields_that_it_always_had(index):
    environment = index.resolve()

    assert list(environment.model_dump()) == ["python", "interpreter", "wheels"]
    assert Environment.model_validate_json(environment.model_dump_json()) == environment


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


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("absent>=2", "The project requires absent>=2, but the package index has no project named absent"),
        ("docopt", "requires docopt, but it is published only as a source distribution"),
        ("pywin32", "requires pywin32, but it has no wheel for Python 3.7 on linux-x86_64"),
        ("numpy>5", "no such version is published, and the newest is 2"),
        ("app", "app 2 requires docopt, but it is published only as a source distribution"),
        ("numpy>=2", "conflict over numpy: The project requires numpy>=2; tensorflow 1.15.5 requires numpy<2"),
        ("broken", "the metadata of its wheels is invalid"),
        ("-r other.txt", "'-r other.txt' is not a requirement"),
        ("app @ https://example.invalid/app.whl", "app names a URL"),
        ("app; os_name ~= 'posix'", "cannot be evaluated"),
    ],
)
def test_a_requirement_that_cannot_be_met_is_refused_with_the_reason(index, requirement, message):
    index.sources["docopt"] = ["0.6"]
    index.add("pywin32", "1", tag="cp37-cp37m-win_amd64")
    index.add("broken", "1", "numpy >= = 1")
    for version in ("1", "2"):
        index.add("numpy", version)
        index.add("app", version, "docopt")

    with pytest.raises(InvalidInputError) as refusal:
        index.resolve("numpy<2", requirements=[requirement])

    assert message in str(refusal.value)


def test_a_long_search_is_given_up_with_its_first_conflict(index, monkeypatch):
    monkeypatch.setattr(resolution, "_MAX_BACKTRACKING_SECONDS", 0)
    index.add("app", "1")
    for version in ("2", "3", "4"):
        index.add("app", version, "absent")

    with pytest.raises(InvalidInputError, match=r"too many versions had to be tried\. app 4 requires absent"):
        index.resolve(requirements=["app"])


def test_the_interpreter_is_pinned_unless_conda_forge_must_add_what_was_never_a_wheel(index):
    index.add("gast", "0.3.3")

    assert index.resolve("gast").interpreter.packages == pinned("command/python-3.7").packages
    assert index.resolve("gast==0.2.2").interpreter.packages[1:] == ("gast ==0.2.2", LINUX)


def test_a_release_has_a_wheel_for_each_python_and_refuses_another_by_name(tmp_path):
    with serving(files={name: wheel(name) for name in (filename("2.19.1"), filename("2.19.1", "311"))}) as server:
        releases, _ = server.releases(tmp_path)
        release = releases.find("2.19.1", LINUX)

        assert releases.for_python(release, LINUX, "3.9") == release
        assert releases.for_python(release, LINUX, "3.11").origin.wheel.filename == filename("2.19.1", "311")
        with pytest.raises(InvalidInputError, match=r"on Python 3\.10\. .* may be 3\.9, 3\.11\."):
            releases.for_python(release, LINUX, "3.10")


def test_condas_tensorflow_and_what_comes_with_it_need_no_wheels(index):
    def pins(*names):
        return PackageSet(name="", packages=[f"linux-64/{name}.conda#0" for name in names])

    def solve_with_conda(specs, platform):
        assert "tensorflow-base ==1.15.5 py37h0_0" in specs
        return pins("numpy-1.18-py37h0_0", "six-1.16-pyh0_0", "setuptools-84.0-pyh0_0", "snappy-1.2-h0_0")

    index.add("scipy", "1.4", "numpy>=1.13", "tensorflow-cpu")
    index.add("six", "1.12")
    index.add("snappy", "3.0")
    spec = EnvironmentSpec(
        tensorflow=index.add("tensorflow", "1.15.5"),
        conda=pins("tensorflow-base-1.15.5-py37h0_0"),
        python="3.7",
        requirements=["scipy", "six<1.13", "snappy"],
    )

    wheels = resolution.resolve_environment(index, solve_with_conda, spec).wheels

    assert {one.distribution for one in wheels} == {"scipy", "six", "snappy", *BUILD_TOOLS}
