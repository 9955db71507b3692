"""The planner of the kind `package`: a project's own wheel, built by its own backend."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from packaging.utils import canonicalize_name

from tffarm.errors import InvalidInputError
from tffarm.farm.planning.context import PlanningContext
from tffarm.farm.planning.machine import PINS, MachineJob, plan_machine
from tffarm.farm.planning.pythons import environment_spec
from tffarm.farm.planning.toolchains import choose_toolchain
from tffarm.linkcheck.report import Finding
from tffarm.linkcheck.rules.wording import listing
from tffarm.model.plan import Plan
from tffarm.model.wheel_request import WheelOptions
from tffarm.model.wheels.compatibility import required_distribution
from tffarm.platforms import MACOS, Platform
from tffarm.results import Target
from tffarm.sources.project_tests import is_beside_the_package, is_test_file
from tffarm.sources.pyproject import BuildSystem, Package
from tffarm.sources.tree import SourceTree
from tffarm.targets.environments import EnvironmentSpec

# What is built against a newer one of these does not run with the one of TensorFlow's day.
_COMPILED_AGAINST = {"numpy", "protobuf", "grpcio", "grpcio-tools", "keras", "ml-dtypes"}


class PackageJob(MachineJob, frozen=True):
    kind: Literal["package"] = "package"
    build_system: BuildSystem
    backend_spec: EnvironmentSpec
    """What `environment` was resolved from. The backend may ask for more once it runs."""
    import_spec: EnvironmentSpec | None
    """The environment in which the package must import, without its dependencies. None where no worker can run it."""
    version: str | None
    """The version that replaces the package's own."""
    distribution: str
    """The distribution of TensorFlow that the wheel requires."""
    libraries: dict[str, Any] | str
    """The plan of the libraries that the farm builds, without its sources, or the reason that it can build none."""
    libraries_first: bool
    """Whether the request says how to build them. If not, they are built only where the backend compiles no op."""

    @property
    def bazel_plan(self) -> dict[str, Any] | None:
        """The plan of the libraries, if Bazel builds them."""
        return self.libraries if isinstance(self.libraries, dict) and self.libraries["job"]["kind"] == "bazel" else None

    def test_files(self, tree: SourceTree) -> list[str]:
        """Return only those that are in no Python package, since the backend may ship the others."""
        paths = filter(is_beside_the_package, super().test_files(tree))
        return [path for path in paths if not tree.has_file(f"{path.partition('/')[0]}/__init__.py")]


JOB = PackageJob


def plan_package(
    context: PlanningContext, package: Package, wheel: WheelOptions, plan_libraries: Callable[[PlanningContext], Plan]
) -> Plan:
    """Plan the package's wheel. `plan_libraries` is the planner of the kind that the request would have without it."""
    request, sources = context.request, context.require_sources("A wheel")
    libraries_first = bool(request.libraries or request.command or request.kind == "bazel")
    libraries: dict[str, Any] | str
    try:
        libraries = plan_libraries(context).model_dump(mode="json", exclude={"sources", "checker", "recheck"})
    except InvalidInputError as error:
        if libraries_first:
            raise
        libraries = str(error)
    toolchain = choose_toolchain(context, for_python=True)
    of_target = environment_spec(context)
    backend_spec = _backend_spec(context, package, of_target)
    job = PackageJob(
        build_system=package.build_system,
        backend_spec=backend_spec,
        import_spec=None if context.platform.system is MACOS else of_target,
        version=wheel.version,
        distribution=wheel.distribution or _distribution(context, toolchain.target),
        libraries=libraries,
        libraries_first=libraries_first,
        **plan_machine(context, toolchain, backend_spec),
    )
    return toolchain.plan(job, sources=sources.digest, pins=PINS)


def python_files_left_out(tree: SourceTree) -> list[Finding]:
    """Return the warning that a loader wheel lacks the tree's Python files, if it has any besides tests."""
    paths = [path for path in tree.files() if path.endswith(".py") and not is_test_file(path)]
    if not paths:
        return []
    finding = Finding(
        code="python-files-left-out",
        severity="warning",
        message=f"The wheel holds the libraries and a loader, and not {listing(paths)}. "
        "A gradient that those register is missing from it.",
        fix="For the project's own wheel, give the wheel no name, and have a setup.py at the top of the sources, "
        "or a pyproject.toml with a `[project]` or a `[build-system]` table.",
    )
    return [finding]


def _distribution(context: PlanningContext, target: Target) -> str:
    if target.upload:
        return context.catalog.upload(target.upload).facts.name or "tensorflow"
    if not target.is_on_pypi:
        return "tensorflow"
    return target.distribution if context.request.distribution else required_distribution([target])


def _backend_spec(context: PlanningContext, package: Package, of_target: EnvironmentSpec) -> EnvironmentSpec:
    """Describe the backend's environment, which is on the worker's own platform whatever the target."""
    spec = of_target
    if not context.platform.traits.is_native:
        if context.request.against_upload:
            raise InvalidInputError(
                f"A package's backend runs on {Platform.LINUX_X86_64}, so it cannot import an uploaded TensorFlow for "
                f"{context.platform}. Give the wheel a name, for a loader wheel."
            )
        native = {"tensorflow": spec.tensorflow.version, "python": spec.python, "distribution": None}
        request = context.request.model_copy(update=native)
        spec = environment_spec(replace(context, request=request, platform=Platform.LINUX_X86_64))
    if not package.has_pyproject:
        return spec
    # A pyproject.toml is written for today's backend, and a bare setup.py for the setuptools of its day.
    requirements = package.build_requirements
    newest = {canonicalize_name(requirement.name) for requirement in requirements} | {"setuptools"}
    spec = spec.model_copy(update={"newest": tuple(sorted(newest - _COMPILED_AGAINST))})
    return spec.with_requirements(map(str, requirements))
