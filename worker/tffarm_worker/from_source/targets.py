"""What to have Bazel build for a job, and taking the results out of the sandbox."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from tffarm.farm.planning.from_source import FromSourceJob
from tffarm.model.artifact_names import FILE_NAME
from tffarm.results import FailureKind
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.from_source.tree import PIP_PACKAGE, Tree
from tffarm_worker.packaging.libtensorflow import JNI

_BIN = f"{SOURCES}/bazel-bin"
_HEADERS = "//tensorflow:install_headers"
_WHEELS = f"{PIP_PACKAGE}/wheel_house"


class Targets:
    """Everything comes from the wheel, but for what it lacks, and for a framework library that is wanted alone."""

    def __init__(self, shell: Shell, tree: Tree, job: FromSourceJob, major: str) -> None:
        self._shell = shell
        self._has_wheel_rule = tree.has_wheel_rule()
        framework = f"libtensorflow_framework.so.{major}"
        self.libraries: dict[str, str] = {}
        """The label of each library that is taken from Bazel's tree, by the name that it gets."""
        self.labels: list[str] = []
        if job.headers:
            stems = ["libtensorflow"] if job.monolithic else ["libtensorflow_framework", "libtensorflow_cc"]
            self.libraries |= {f"{stem}.so.{major}": f"//tensorflow:{stem}.so" for stem in stems}
            self.labels.append(_HEADERS)
        elif job.needs_wheel:
            self.labels.append(f"//{PIP_PACKAGE}:{'wheel' if self._has_wheel_rule else 'build_pip_package'}")
        elif tree.links_by_pywrap():
            self.libraries[framework] = f"//tensorflow/python:{framework}"
        else:
            self.libraries[framework] = "//tensorflow:libtensorflow_framework.so"
        if job.jni:
            self.libraries[JNI] = f"//tensorflow/java:{JNI}"
        self.labels += self.libraries.values()

    @property
    def library_paths(self) -> dict[str, str]:
        return {name: f"{_BIN}/{label[2:].replace(':', '/')}" for name, label in self.libraries.items()}

    def copy_wheel_out(self, folder: Path, environment: Mapping[str, str]) -> Path:
        if not self._has_wheel_rule:
            argv = [f"bazel-bin/{PIP_PACKAGE}/build_pip_package", f"bazel-bin/{_WHEELS}"]
            outcome = self._shell.run(argv, cwd=SOURCES, env=environment)
            if not outcome.succeeded:
                raise failed(FailureKind.COMPILE, "TensorFlow's build_pip_package failed.", outcome.output)
        paths = os.fsdecode(self._shell.read(["sh", "-c", 'ls "$0"/*.whl', f"{_BIN}/{_WHEELS}"])).splitlines()
        if len(paths) != 1 or not FILE_NAME.fullmatch(posixpath.basename(paths[0])):
            raise failed(FailureKind.COMPILE, f"The build has not left exactly one wheel in bazel-bin/{_WHEELS}.")
        wheel = folder / posixpath.basename(paths[0])
        self._shell.copy_out({paths[0]: wheel})
        return wheel

    def copy_headers_out(self, destination: Path) -> None:
        """Copy a tar of the headers that Bazel has installed."""
        options = ["--dereference", "--hard-dereference", "-C", f"{_BIN}/tensorflow/include"]
        outcome = self._shell.run(["tar", "-cf", "headers.tar", *options, "."])
        if not outcome.succeeded:
            raise failed(FailureKind.COMPILE, f"{_HEADERS} made no headers.", outcome.output)
        self._shell.copy_out({"headers.tar": destination})
