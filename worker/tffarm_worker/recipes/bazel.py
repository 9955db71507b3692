"""A user's Bazel workspace, built with the farm's toolchain."""

import re
from pathlib import Path, PurePosixPath

from tffarm.linkcheck.against import Against
from tffarm.linkcheck.binary import read_binary
from tffarm.linkcheck.check import check_binary
from tffarm.linkcheck.report import LinkCheck, LoadTest
from tffarm.linkcheck.tables.libraries import TENSORFLOW_LIBRARY
from tffarm.model.plan import BazelJob
from tffarm.results import FailureKind
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.bazel.installation import install_bazel
from tffarm_worker.bazel.outputs import take_outputs, take_prebuilt
from tffarm_worker.bazel.repositories import supply_repositories
from tffarm_worker.bazel.session import Bazel
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.failures import failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.toolchain.cuda import cuda_run_path, prepare_cuda_libraries
from tffarm_worker.toolchain.link_inputs import OUTPUTS
from tffarm_worker.toolchain.toolchain import prepare_toolchain
from tffarm_worker.verify.load_test import LoadTester
from tffarm_worker.verify.verdicts import check_op, require_links, require_loads, require_registers

_NOTHING_MADE = (
    "The targets make no shared library or program, and no `tests` were asked for. "
    "An op is a cc_binary with linkshared = True."
)


def build_workspace(context: BuildContext, job: BazelJob) -> list[OutputFile]:
    step = context.journal.step
    with step("prepare", FailureKind.DEPENDENCY):
        toolchain = prepare_toolchain(context)
        cuda = prepare_cuda_libraries(context, toolchain.cuda, job.cuda_libraries)
        installation = install_bazel(context, job.bazel)
        tester = LoadTester.of(context, toolchain.release)

    binaries, prebuilt = [], []
    with context.sandboxes.shell() as shell:
        with step(f"bazel {job.bazel}", FailureKind.COMPILE), context.sources() as tree:
            shell.copy_tar_into(tree.tar_chunks(), SOURCES)
            flags = supply_repositories(context, shell, tree, toolchain, cuda, installation)
            bazel = Bazel(context, shell, installation, flags)
            if job.targets:
                outputs = list(bazel.run("build", job.targets).outputs())
                binaries = take_outputs(context, shell, installation, outputs, context.scratch / OUTPUTS)
                prebuilt = take_prebuilt(context, shell, installation, binaries)
            if not (binaries or job.tests):
                raise failed(FailureKind.COMPILE, _NOTHING_MADE)
        if job.tests:
            with step("test", FailureKind.COMPILE):
                bazel.run("test", job.tests, "--test_output=errors")

    with step("link check", FailureKind.LINK_CHECK):
        reports = {path: require_links(_check(context, toolchain.release, path)) for path in (*binaries, *prebuilt)}

    # In a sandbox of its own, nothing of Bazel's tree can lend them a library.
    with step("load test", FailureKind.LOAD), context.sandboxes.shell() as shell:
        shell.copy_into({f"{OUTPUTS}/{path.name}": path for path in reports})
        library_path = cuda_run_path(shell, cuda)
        programs = list(filter(_is_program, binaries))
        for path in programs:
            load_test = _load_program(context, shell, toolchain.release, path.name, library_path)
            reports[path] = require_loads(reports[path], load_test)
        if libraries := [path for path in binaries if path not in programs]:
            with tester.ahead(shell, library_path) as load:
                trials = load([f"{OUTPUTS}/{path.name}" for path in libraries])
            loaded = require_registers(context, [reports[path] for path in libraries], trials)
            reports.update(zip(libraries, loaded, strict=True))
    for path in prebuilt:
        # It was loaded with the binary that needs it.
        reports[path] = reports[path].with_load_test(reports[binaries[0]].load_test.model_copy(update={"ops": []}))
    return [OutputFile(path.name, path, report) for path, report in reports.items()]


def _is_program(path: Path) -> bool:
    with read_binary(path) as binary:
        return binary.is_executable


def _check(context: BuildContext, release: UnpackedRelease, path: Path) -> LinkCheck:
    with read_binary(path) as binary:
        stands_alone = binary.is_executable and not any(map(TENSORFLOW_LIBRARY.match, binary.needed))
    if stands_alone:
        return check_binary(path, Against.standalone(platform=context.plan.target.platform), confine_to=path.parent)
    return check_op(context, release, path)


def _load_program(
    context: BuildContext, shell: Shell, release: UnpackedRelease, name: str, library_path: list[PurePosixPath]
) -> LoadTest:
    """As `ldd -r` does: the real loader binds every symbol, and stops before the program starts."""
    with read_binary(context.scratch / OUTPUTS / name) as binary:
        if not binary.needed:
            return LoadTest(status="not-run", reason="a static program has nothing to load")
    folders = [
        *library_path,
        context.tools.path(context.tools.packages("cpu/root")) / "lib",
        context.tools.path(release.package_dir),
    ]
    settings = [f"LD_LIBRARY_PATH={':'.join(map(str, folders))}", "LD_TRACE_LOADED_OBJECTS=1", "LD_BIND_NOW=1"]
    outcome = shell.run(["env", *settings, "LD_WARN=1", "/lib64/ld-linux-x86-64.so.2", f"{OUTPUTS}/{name}"])
    problems = re.findall(r"^.*(?:not found|undefined symbol).*$", outcome.output, re.MULTILINE)
    if outcome.succeeded and not problems:
        return LoadTest(status="passed")
    return LoadTest(status="failed", reason="\n".join(problems[:10]) or outcome.output[-4000:])
