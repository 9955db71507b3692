"""The recipe of the kind `from-source`: TensorFlow itself, compiled by Bazel, then checked and repacked."""

from dataclasses import replace

from tffarm.farm.planning.from_source import FromSourceJob
from tffarm.results import FailureKind
from tffarm.settings import GIB
from tffarm_worker.bazel.disk_cache import cache_flag
from tffarm_worker.bazel.installation import install_bazel
from tffarm_worker.bazel.session import Bazel
from tffarm_worker.context.build import BuildContext, OutputFile
from tffarm_worker.context.shell import Shell
from tffarm_worker.downloads.hosts import HostList
from tffarm_worker.from_source.checkpoints import Checkpoints
from tffarm_worker.from_source.configure import configure, prepare_machine
from tffarm_worker.from_source.hermetic_cuda import known_versions
from tffarm_worker.from_source.results import Compiled, as_release, check_wheel, require_gpu_code
from tffarm_worker.from_source.targets import Targets
from tffarm_worker.from_source.tree import Tree
from tffarm_worker.packaging.build_tree import BuildTree
from tffarm_worker.packaging.libtensorflow import check_jni, pack_libraries, pack_monolith, recheck_libraries
from tffarm_worker.sandboxes.choice import sandbox_spec

_LARGEST_OUTPUTS = 64 * GIB

recheck = recheck_libraries


def build(context: BuildContext, job: FromSourceJob) -> list[OutputFile]:
    checkpoints, target = Checkpoints(context), context.plan.target
    spec = replace(sandbox_spec(context.settings), on_disk=True, disk=_LARGEST_OUTPUTS, has_empty_usr=True)
    with context.sandboxes.shell(spec) as shell:
        compiled = _compile(context, shell, job, checkpoints)

    with as_release(context, compiled, job.headers) as release:
        if job.monolithic:
            library = next(release.package_dir.glob("libtensorflow.so.*"))
            require_gpu_code(library, target.gpu_architectures, has_kernels=True)
            outputs = [pack_monolith(context, release, library.name)]
        else:
            library = release.runtime if job.needs_wheel else release.framework
            require_gpu_code(library, target.gpu_architectures, has_kernels=job.needs_wheel)
            outputs = pack_libraries(context, release, job.outputs)
        if job.jni:
            outputs.append(check_jni(context, release))
        if compiled.wheel and "wheel" in job.outputs:
            outputs.append(check_wheel(context, release, compiled.wheel))
        outputs = [output.moved_out_of(release.root, context.scratch) for output in outputs]
    checkpoints.discard()
    return outputs


def _compile(context: BuildContext, shell: Shell, job: FromSourceJob, checkpoints: Checkpoints) -> Compiled:
    step, settings, scratch = context.journal.step, context.settings.bazel, context.scratch
    with step("prepare", FailureKind.DEPENDENCY):
        installation = install_bazel(context.tools, job.bazel, context.plan.toolchain)
        environment = prepare_machine(context, shell, job, installation)
        tree = Tree(shell, installation)
        tree.unpack(context, job.source)
    with step("configure", FailureKind.COMPILE):
        if job.patches:
            with context.sources() as sources:
                tree.patch((name, sources.read(name)) for name in job.patches)
        hosts = HostList.of_tensorflow(settings)
        bazel = Bazel(context, shell, installation, hosts, ["--noenable_bzlmod"], environment)
        cuda = known_versions(shell, bazel, tree, job.cuda) if job.cuda and not job.cuda.packages else job.cuda
        flags = [*configure(context, shell, tree, job, cuda, environment), cache_flag(shell)]
        targets = Targets(shell, tree, job, context.plan.target.tensorflow.partition(".")[0])
    with step("fetch", FailureKind.DEPENDENCY):
        bazel.run("build", targets.labels, *flags, "--nobuild", "--keep_going")
    with step(f"bazel {job.bazel}", FailureKind.COMPILE):
        checkpoints.restore(shell)
        with checkpoints.saving(shell, installation, settings.checkpoint_seconds):
            bazel.run("build", targets.labels, *flags)
        libraries = scratch / "libraries"
        libraries.mkdir()
        BuildTree(shell, installation.patchelf).copy_out(targets.library_paths, libraries)
        headers = scratch / "headers.tar" if job.headers else None
        if headers:
            targets.copy_headers_out(headers)
        wheel = targets.copy_wheel_out(scratch, environment) if job.needs_wheel else None
    return Compiled(libraries=libraries, wheel=wheel, headers=headers)
