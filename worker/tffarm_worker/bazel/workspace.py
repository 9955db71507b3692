"""A user's workspace in a sandbox. Its build and its tests get the same toolchain, so they can share Bazel's cache."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from tffarm.farm.planning.bazel import BazelJob
from tffarm.sources.tree import SourceTree, TreeLimits
from tffarm.sources.uploads import read_inline
from tffarm_worker.bazel import class_data
from tffarm_worker.bazel.events import Events
from tffarm_worker.bazel.installation import install_bazel
from tffarm_worker.bazel.machine import fill_usr
from tffarm_worker.bazel.repositories import supply_repositories
from tffarm_worker.bazel.session import SERVER_JAR, AnalysisFailedError, Bazel
from tffarm_worker.bazel.setups import Attempt, Setup, Setups
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.downloads.hosts import HostList
from tffarm_worker.toolchain.cache_service import serving_caches
from tffarm_worker.toolchain.cuda import prepare_cuda_libraries
from tffarm_worker.toolchain.driver.config import DriverConfig
from tffarm_worker.toolchain.installation import configure_driver
from tffarm_worker.toolchain.shims.overlay import Shims
from tffarm_worker.toolchain.toolchain import prepare_toolchain


class WorkspaceBazel:
    """Bazel in the first setup that gives the targets their dependencies. A later command goes on from that one."""

    def __init__(self, bazel: Bazel, shell: Shell, attempts: Sequence[Attempt], journal: Journal) -> None:
        self._bazel = bazel
        self._shell = shell
        self._journal = journal
        first, *self._untried = attempts
        self._setup = self._apply(first)

    def run(self, command: str, labels: Sequence[str], *flags: str) -> Events:
        reported: AnalysisFailedError | None = None
        while True:
            try:
                if reported:
                    # The first run has compiled all that it could. Only a setup that can do more is worth another.
                    self._bazel.run("build", labels, *self._setup.flags, "--nobuild")
                events = self._bazel.run(command, labels, *self._setup.flags, *flags)
            except AnalysisFailedError as error:
                if not (reported and self._setup.may_lack.search(error.output)):
                    reported = error
                attempt = self._next_after(error.output)
                if not attempt:
                    raise reported from None
                self._journal.progress(f"Running Bazel again, {attempt.description}")
                self._setup = self._apply(attempt)
                self._bazel.forget()
            else:
                for warning in self._setup.warnings:
                    self._journal.warn(warning)
                return events

    def _next_after(self, output: str) -> Attempt | None:
        while self._untried:
            attempt = self._untried.pop(0)
            if attempt.follows.search(output):
                return attempt
        return None

    def _apply(self, attempt: Attempt) -> Setup:
        setup = attempt.setup()
        self._shell.copy_into(setup.files)
        return setup


class Workspace:
    """Installs what a workspace is built with, and sets it up in a sandbox."""

    def __init__(self, context: BuildContext, job: BazelJob, tree: SourceTree) -> None:
        tools = context.tools
        self._context = context
        self._tree = tree
        self.release = context.release()
        toolchain = prepare_toolchain(tools, context.sandboxes, context.plan, self.release)
        self.cuda = prepare_cuda_libraries(tools, toolchain.cuda, job.cuda_libraries)
        self.installation = install_bazel(tools, job.bazel, context.plan.toolchain)
        if not tools.folder.find(class_data.entry_of(self.installation)):
            context.later(partial(_archive_classes, job=job))
        self.shims = Shims(tools, toolchain, self.release, tree)

    @contextmanager
    def open_shell(self) -> Iterator[Shell]:
        """Open a sandbox that has the usual programs. An image brings its own."""
        spec = self._context.sandboxes.default_spec
        with self._context.sandboxes.shell(replace(spec, has_empty_usr=not spec.image)) as shell:
            if not spec.image:
                fill_usr(self._context, shell, self.installation)
            yield shell

    def with_caches(self, shell: Shell) -> AbstractContextManager[Event]:
        """Give the compilers of a sandbox that is set up precompiled headers and the submitter's cached objects."""
        return serving_caches(self._context, shell, self._config(shell), self.installation.python)

    def set_up(self, shell: Shell, java_options: Sequence[str] = ()) -> WorkspaceBazel:
        """Copy the sources and the farm's repositories into a sandbox, and return its Bazel. It needs the open tree."""
        tools = self._context.tools
        shell.copy_tar_into(self._tree.tar_chunks(), SOURCES)
        flags = supply_repositories(tools, shell, self._config(shell), self.installation, self.release.version)
        java_options = java_options or class_data.options_to_use(tools, self.installation)
        hosts = HostList.of_workspaces(self._context.settings.bazel)
        bazel = Bazel(self._context, shell, self.installation, hosts, flags, java_options=java_options)
        attempts = Setups(shell, self._tree, self.installation, bazel.downloader).attempts()
        return WorkspaceBazel(bazel, shell, attempts, self._context.journal)

    def _config(self, shell: Shell) -> DriverConfig:
        return configure_driver(self._context.tools, shell, self.release, self.shims.toolchain, self.cuda)


def _archive_classes(context: BuildContext, job: BazelJob) -> None:
    with closing(SourceTree(TreeLimits(unpacked_bytes=1 << 20, files=10))) as tree:
        read_inline(class_data.SAMPLE_WORKSPACE, tree)
        workspace = Workspace(replace(context, later=lambda job: None), job, tree)

        def make(folder: Path) -> None:
            with workspace.open_shell() as shell:
                bazel = workspace.set_up(shell, class_data.options_to_record(shell))
                with suppress(AnalysisFailedError):
                    bazel.run("build", class_data.SAMPLE_TARGETS)
                class_data.save_archive(shell, workspace.installation, shell.work / SERVER_JAR, folder)

        entry = class_data.entry_of(workspace.installation)
        context.tools.folder.ensure(entry, make, context.journal.progress, evictable=True)
