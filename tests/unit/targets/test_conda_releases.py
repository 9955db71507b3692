"""Which of conda-forge's builds a request gets, and what is planned for it, from a channel in a folder."""

import hashlib
import json
from datetime import timedelta

import pytest

from tests.harness.catalogs import MemoryCatalog, finished_build, plan_of, planned
from tests.harness.ops import codes
from tffarm.errors import InvalidInputError, NotFoundError
from tffarm.farm.planning.wheel import plan_wheels
from tffarm.model.wheel_request import WheelRequest
from tffarm.platforms import Platform
from tffarm.targets.conda_releases import CondaReleases
from tffarm.targets.metadata_cache import FolderMetadataCache

OP = {"op.cc": 'REGISTER_OP("A");'}
# A package is its file's name, and what it depends on.
PACKAGES = {
    **{f"python-{version}.0-h0_cpython": [] for version in ("2.7", "3.10", "3.11", "3.12")},
    "numpy-2.0-pyh0_0": ["python"],
    "libabseil-1-h0_0": [],
    "libabseil-2-h0_0": [],
    "libprotobuf-1-h0_0": ["libabseil 1"],
    "libprotobuf-2-h0_0": ["libabseil 2"],
    "cudnn-9-h0_0": [],
    "tensorflow-base-2.19.1-cpu_py310h0_1": ["python 3.10.*", "numpy", "libprotobuf 1"],
    "tensorflow-base-2.19.1-cpu_py311h0_1": ["python 3.11.*", "numpy", "libprotobuf 1"],
    "tensorflow-base-2.19.1-cpu_py312h0_1": ["python 3.12.*", "numpy", "libprotobuf 1"],
    "tensorflow-base-2.19.1-cpu_py312h0_2": ["python 3.12.*", "numpy", "libprotobuf 2"],
    "tensorflow-base-2.19.1-cuda126py311h0_201": ["python 3.11.*", "libprotobuf 1", "cudnn", "__cuda"],
    "tensorflow-base-2.18.0-cpu_py311h0_1": ["python 3.11.*", "libprotobuf 1"],
    "tensorflow-base-2.18.0-cpu_py311h0_2": ["python 3.11.*", "libprotobuf 3"],
    "tensorflow-base-1.13.1-py27h0_8": ["python 2.7.*"],
    "tensorflow-base-1.13.1-py310h0_7": ["python 3.10.*"],
}


class CondaCatalog(MemoryCatalog):
    def solve(self, specs, platform, *, glibc=None):
        return self.conda.solve(specs, Platform.LINUX_X86_64)


@pytest.fixture
def catalog(tmp_path):
    records = {}
    for package, depends in PACKAGES.items():
        name, version, build = package.rsplit("-", 2)
        number = build.rpartition("_")[2]
        records[f"{package}.conda"] = {
            "name": name,
            "version": version,
            "build": build,
            "depends": depends,
            "subdir": "linux-64",
            "build_number": int(number) if number.isdigit() else 0,
            "sha256": hashlib.sha256(package.encode()).hexdigest(),
        }
    for subdir, listed in {"linux-64": records, "noarch": {}}.items():
        (tmp_path / subdir).mkdir()
        (tmp_path / subdir / "repodata.json").write_text(json.dumps({"packages": {}, "packages.conda": listed}))
    catalog = CondaCatalog()
    catalog.conda = CondaReleases(tmp_path.as_uri(), FolderMetadataCache(tmp_path), timedelta(hours=1))
    return catalog


def plan(catalog, **fields):
    return plan_of(OP, catalog, distribution="conda-forge", **fields)


@pytest.mark.parametrize(
    ("fields", "build"),
    [
        ({}, "cpu_py311h0_1"),
        ({"python": "3.12"}, "cpu_py312h0_2"),
        ({"tensorflow": "2.19", "python": "3.10"}, "cpu_py310h0_1"),
        ({"conda_build": "cuda126py311h0_201"}, "cuda126py311h0_201"),
        ({"cuda": "auto"}, "cuda126py311h0_201"),
        ({"tensorflow": "2.18"}, "cpu_py311h0_1"),
        ({"tensorflow": "1.13.1"}, "py310h0_7"),
    ],
)
def test_the_request_chooses_a_build_that_can_be_installed(catalog, fields, build):
    assert plan(catalog, **fields).target.conda_build == build


def test_a_plan_pins_the_native_packages_and_neither_pythons_nor_cudas(catalog):
    with_cuda = plan(catalog, cuda="auto")

    assert with_cuda.cuda.version == "12.6"
    assert [pin.name for pin in with_cuda.tensorflow.packages.pins] == ["libabseil", "libprotobuf", "tensorflow-base"]
    assert with_cuda.tensorflow.filename == "tensorflow-base-2.19.1-cuda126py311h0_201.conda"


def test_only_a_build_that_the_farm_chose_is_remarked_on(catalog):
    chosen = planned(OP, catalog, distribution="conda-forge")
    named = planned(OP, catalog, distribution="conda-forge", conda_build=chosen.plan.target.conda_build)

    assert (codes(chosen.warnings), named.warnings) == (["conda-build-assumed"], [])
    assert chosen.plan.key == named.plan.key


@pytest.mark.parametrize(
    ("fields", "error", "text"),
    [
        ({"conda_build": "cpu_py311h1_9"}, NotFoundError, "has no build cpu_py311h1_9. Possible: "),
        ({"conda_build": "cpu_py311h0_1", "tensorflow": "2.5.0"}, NotFoundError, "no tensorflow-base 2.5.0"),
        ({"conda_build": "cpu_py311h0_2", "tensorflow": "2.18.0"}, NotFoundError, "libprotobuf"),
        ({"conda_build": "cpu_py311h0_1", "platform": "macos-arm64"}, NotFoundError, "only on linux-x86_64"),
        ({"platform": "linux-aarch64"}, InvalidInputError, "only on linux-x86_64"),
        ({"tensorflow": "2.5"}, InvalidInputError, "Possible: 1.13.1, 2.18.0, 2.19.1"),
        ({"python": "3.9"}, InvalidInputError, "`python` may be 3.10, 3.11, 3.12"),
        ({"tensorflow": "2.18", "cuda": "auto"}, InvalidInputError, "Versions that have one: 2.19.1"),
        ({"wheel": {"name": "ops"}}, InvalidInputError, "A loader wheel"),
        ({"packages": ["libprotobuf 2"]}, InvalidInputError, "libprotobuf ==1"),
    ],
)
def test_what_cannot_be_had_is_refused_with_its_cause(catalog, fields, error, text):
    with pytest.raises(error, match=text):
        plan(catalog, **fields)


@pytest.mark.parametrize("fields", [{"outputs": ["framework-archive"]}, {"from_source": {}}])
def test_what_is_made_only_of_pips_tensorflow_is_refused(catalog, fields):
    with pytest.raises(InvalidInputError, match="eave out `distribution`"):
        plan_of(None, catalog, distribution="conda-forge", **fields)


def test_a_build_string_needs_the_distribution():
    with pytest.raises(InvalidInputError, match='`conda_build` needs `distribution` "conda-forge"'):
        plan_of(OP, conda_build="cpu_py311h0_1")


def test_a_requests_packages_get_tensorflows_own_protobuf(catalog):
    (packages,) = (
        plan(catalog, libraries=[{"name": "op", "srcs": ["op.cc"]}], packages=["libprotobuf"]).job.libraries[0].packages
    )

    assert [pin.version for pin in packages.pins] == ["1", "1"]


@pytest.mark.parametrize("fields", [{}, {"python": "3.12"}, {"conda_build": "cpu_py312h0_1"}])
@pytest.mark.parametrize("command", [None, "make"])
def test_tests_run_in_the_build_that_the_libraries_are_for(catalog, fields, command):
    tested = plan(catalog, test_command="pytest", command=command, **fields)

    assert tested.test.spec.conda == tested.tensorflow.packages
    assert f"py{tested.test.spec.python.replace('.', '')}h" in tested.target.conda_build


def test_the_index_serves_no_wheel_for_conda_forges_tensorflow():
    build = finished_build(target={"distribution": "conda-forge", "conda_build": "cpu_py311h0_1"})

    with pytest.raises(InvalidInputError, match="conda-forge's TensorFlow, so the index cannot serve it"):
        plan_wheels(MemoryCatalog(builds=[build]), WheelRequest(builds=[build.id]))
