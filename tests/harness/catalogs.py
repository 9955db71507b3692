"""A catalog in memory, so that requests can be planned with no network and no database."""

import hashlib
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

from packaging.version import Version

from tffarm.errors import InvalidInputError, NotFoundError
from tffarm.farm.planning.context import Sources
from tffarm.farm.planning.planner import plan_build
from tffarm.linkcheck.report import REVISION, Dependency, Finding, LinkCheck
from tffarm.model.plan import StoredFile, StoredResult
from tffarm.model.request import parse_request
from tffarm.results import Artifact, Build, Provenance, Target
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline
from tffarm.targets.conda_releases import CondaBuild
from tffarm.targets.cuda_packages import solve_toolkit
from tffarm.targets.environments import Environment
from tffarm.targets.origins import Origin, Release, ReleaseCuda
from tffarm.targets.packages import PackageSet
from tffarm.targets.wheel import Wheel

_CUDA_OF_RELEASES = {"2.10.1": "11.2", "2.15.1": "12.2", "2.17.0": "12.3", "2.19.0": "12.5", "2.19.1": "12.5"}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def wheel(version="2.19.1", distribution="tensorflow-cpu"):
    filename = f"{distribution}-{version}.whl"
    return Wheel(distribution=distribution, version=version, filename=filename, sha256=digest(filename))


def finding(code, severity="warning"):
    return Finding(code=code, severity=severity, message=f"About {code}.", fix="None.")


def link_check(path="op.so", **fields):
    """Return a passing report on an op library."""
    defaults = {
        "verdict": "pass",
        "target": {"platform": "linux-x86_64", "tensorflow": "2.19.1"},
        "dependencies": [Dependency(name="libtensorflow_framework.so.2", provider="tensorflow")],
    }
    return LinkCheck(path=path, format="ELF", architecture="x86_64", **defaults | fields)


def finished_build(build_id="b1", *, files=None, report=None, target=None, **fields):
    """Return a build that succeeded. `files` has the content of each artifact, and `report` changes their reports."""
    artifacts = [
        Artifact(name=name, sha256=digest(text), size=len(text), url="", link_check=link_check(name, **report or {}))
        for name, text in ({"op.so": "code"} if files is None else files).items()
    ]
    usual = {"tensorflow": "2.19.1", "distribution": "tensorflow-cpu", "cuda": None, "platform": "linux-x86_64"}
    defaults = {"kind": "op", "state": "succeeded", "cached": False, "warnings": [], "steps": []}
    defaults |= dict.fromkeys(["failure", "notice", "started_at", "ended_at"])
    return Build(
        id=build_id,
        target=Target(**usual | (target or {})),
        artifacts=artifacts,
        provenance=Provenance(),
        created_at=datetime.now(UTC),
        **defaults | fields,
    )


@dataclass
class MemoryIndex:
    """Five releases, each with a CPU and a CUDA wheel."""

    yanked: str | None = None
    only_pythons: list[str] | None = None
    offered: list[str] = field(default_factory=lambda: ["3.9", "3.10", "3.11"])

    def versions(self, platform, *, yanked=False):
        return sorted(map(Version, _CUDA_OF_RELEASES))

    def find(self, version, platform, *, cuda=False, distribution=None):
        matching = [known for known in _CUDA_OF_RELEASES if f"{known}.".startswith(f"{version}.")]
        if not matching:
            raise InvalidInputError(f"TensorFlow {version} has no wheel.")
        exact = matching[-1]
        return Release(
            origin=Origin.of(wheel(exact, distribution or ("tensorflow" if cuda else "tensorflow-cpu"))),
            cuda=ReleaseCuda(version=_CUDA_OF_RELEASES[exact], architectures=["sm_70", "sm_80"]) if cuda else None,
            has_standalone_runtime=Version(exact) >= Version("2.12"),
            yanked=self.yanked,
        )

    def offered_pythons(self, wheel, platform):
        return self.offered

    def for_python(self, release, platform, python):
        if python not in self.offered:
            raise InvalidInputError(f"There is no wheel for Python {python}.")
        own = release.origin.model_copy(update={"sha256": digest(f"{release.origin.filename} {python}")})
        return release.model_copy(update={"origin": own})

    def pythons(self, wheel, platform):
        return self.only_pythons


class MemoryChannel:
    """Three builds of conda-forge's libtensorflow."""

    def builds(self, platform, package):
        builds = [("2.19.0", "cpu_h0_0"), ("2.8.0", "cpu_h0_0"), ("2.7.1", "cuda112_h0_0")]
        same = {"number": 0, "timestamp": 0, "filename": f"{package}.conda", "sha256": digest(package)}
        return [
            CondaBuild(version=version, build=build, **same) for version, build in builds if platform.traits.is_native
        ]

    def find(self, version, platform, *, cuda, build, package):
        found = next(one for one in self.builds(platform, package) if one.version.startswith(version))
        packages = PackageSet(name=package, packages=(found.filename,))
        return Release(
            origin=Origin(**dict(wheel(found.version, "conda-forge")), packages=packages),
            cuda=ReleaseCuda(version=found.cuda, architectures=[]) if found.cuda else None,
            has_standalone_runtime=True,
        )


@dataclass
class MemoryCatalog:
    releases: MemoryIndex = field(default_factory=MemoryIndex)
    conda: MemoryChannel = field(default_factory=MemoryChannel)
    images: dict = field(default_factory=dict)
    images_with_gpu: tuple = ()
    has_docker: bool = True
    toolkits_on_channel: tuple = ()
    bazels_on_channel: tuple = ()
    builds: list = field(default_factory=list)
    uploads: list = field(default_factory=list)
    packed: list = field(default_factory=list)
    source: str = "the source archive"
    checker: int = REVISION

    def solve(self, specs, platform, *, glibc=None):
        return PackageSet(name="requested", packages=tuple(sorted(specs)))

    def environment(self, spec):
        wheels = [spec.tensorflow, *(wheel("1.0", name) for name in spec.requirements)]
        return Environment(python=spec.python, interpreter=self.solve([f"python {spec.python}"], None), wheels=wheels)

    def source_digest(self, version):
        return digest(self.source)

    def cuda_images(self):
        return self.images

    def can_pull(self):
        return self.has_docker

    def cuda_packages(self, version):
        return solve_toolkit(version, lambda specs, _: tuple(specs)) if version in self.toolkits_on_channel else {}

    def bazel_packages(self, specs):
        found = [one for one in self.bazels_on_channel if f"bazel {one}.".startswith(specs[0].removesuffix("*"))]
        return PackageSet(name="bazel", packages=(f"linux-64/bazel-{found[-1]}-0.conda#0",)) if found else None

    def has_gpu(self, image):
        return image in self.images_with_gpu

    def build(self, build_id):
        for build in self.builds:
            if build.id == build_id:
                return build
        raise NotFoundError(f"There is no build {build_id!r}.")

    def result(self, build_id):
        build = self.build(build_id)
        return StoredResult(
            build_id=build_id,
            checker=self.checker,
            tensorflow=Origin.of(wheel(build.target.tensorflow)),
            artifacts=[StoredFile.model_validate(artifact, from_attributes=True) for artifact in build.artifacts],
            warnings=build.warnings,
            inputs={},
        )

    def upload(self, upload_id):
        for upload in self.uploads:
            if upload.id == upload_id:
                return upload
        raise NotFoundError(f"There is no uploaded TensorFlow {upload_id!r}.")

    def wheels(self, project):
        return [packed for packed in self.packed if packed.job.name == project]


def planned(files=None, catalog=None, **fields):
    """Plan a request for 2.19.1, with these sources if there are any. Return the plan and its warnings."""
    request = parse_request({"tensorflow": "2.19.1", **fields})
    with closing(SourceTree(TreeLimits(unpacked_bytes=1 << 20, files=100))) as tree:
        sources = None
        if files:
            read_inline(files, tree)
            sources = Sources(tree, hashlib.sha256(b"".join(tree.tar_chunks())).hexdigest())
        return plan_build(catalog or MemoryCatalog(), request, sources)


def plan_of(files=None, catalog=None, **fields):
    return planned(files, catalog, **fields).plan
