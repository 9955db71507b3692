"""Where in a project's wheel the farm's libraries are put."""

from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from tests.harness.catalogs import link_check
from tests.harness.indexes import installable_wheel
from tests.harness.trees import tree_of
from tffarm.linkcheck.report import Dependency
from tffarm.model.expectations import find_expectations
from tffarm_worker.context.build import OutputFile
from tffarm_worker.context.failures import BuildFailedError
from tffarm_worker.packaging.project_wheel import ProjectWheel
from tffarm_worker.project.wheel_layout import WheelLayout


def loading(name):
    return f"tf.load_op_library(os.path.join(os.path.dirname(__file__), {name!r}))"


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def place(tmp_path, warnings):
    """Return a function that gives the artifact at each name in the wheel of these files, which loses `src/`."""

    def run(files, *reports):
        (tmp_path / "library").write_text("code")
        shipped = {path.removeprefix("src/"): text for path, text in files.items()}
        (tmp_path / "a.whl").write_bytes(installable_wheel("pkg", shipped))
        outputs = [OutputFile(report.path, tmp_path / "library", report) for report in reports]
        with tree_of(files) as tree, ZipFile(tmp_path / "a.whl") as archive:
            journal = SimpleNamespace(warn=lambda finding: warnings.append((finding.code, finding.severity)))
            placed = WheelLayout(tree, ProjectWheel(archive)).place(outputs, find_expectations(tree), journal)
        return {member: output.name for member, output in placed.items()}

    return run


def test_a_library_keeps_its_path_in_a_package_that_the_backend_moves(place):
    assert place({"src/pkg/__init__.py": "x = 1"}, link_check("src/pkg/cc/a.so")) == {"pkg/cc/a.so": "src/pkg/cc/a.so"}


def test_the_only_library_takes_the_only_name_that_python_loads(place):
    assert place({"pkg/ops/a.py": loading("_a.so")}, link_check("other.so")) == {"pkg/ops/_a.so": "other.so"}


def test_several_libraries_go_by_the_likeness_of_their_names(place):
    files = {"pkg/a.py": loading("_warp_ops.so"), "pkg/b.py": loading("libblur.so")}

    placed = place(files, link_check("blur.so"), link_check("warp.so"))

    assert placed == {"pkg/_warp_ops.so": "warp.so", "pkg/libblur.so": "blur.so"}


def test_what_a_library_needs_moves_with_it(place):
    report = link_check("a.so")
    report.dependencies.append(Dependency(name="libjpeg.so.8", provider="bundled", path="$ORIGIN/libjpeg.so.8"))

    placed = place({"pkg/__init__.py": loading("a.so")}, report, link_check("libjpeg.so.8", dependencies=[]))

    assert placed == {"pkg/a.so": "a.so", "pkg/libjpeg.so.8": "libjpeg.so.8"}


def test_a_library_that_no_file_names_goes_into_the_only_package_with_a_warning(place, warnings):
    assert place({"pkg/__init__.py": ""}, link_check("cc/a.so")) == {"pkg/a.so": "cc/a.so"}
    assert warnings == [("library-path-unknown", "warning")]


def test_among_several_packages_the_farm_does_not_guess(place):
    with pytest.raises(BuildFailedError, match="several Python packages"):
        place({"a/__init__.py": "", "b/__init__.py": ""}, link_check("cc/a.so"))
