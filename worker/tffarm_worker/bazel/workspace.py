"""A user's workspace in a sandbox. Its build and its tests get the same toolchain, so they can share Bazel's cache."""

from packaging.version import Version

from tffarm.farm.planning.bazel import BazelJob
from tffarm.sources.tree import SourceTree
from tffarm_worker.bazel.installation import install_bazel
from tffarm_worker.bazel.repositories import supply_repositories
from tffarm_worker.bazel.session import Bazel
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.downloads.hosts import HostList
from tffarm_worker.toolchain.cuda import prepare_cuda_libraries
from tffarm_worker.toolchain.installation import configure_driver
from tffarm_worker.toolchain.shims.overlay import Shims
from tffarm_worker.toolchain.toolchain import prepare_toolchain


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
        self.shims = Shims(tools, toolchain, self.release, tree)

    def set_up(self, shell: Shell) -> Bazel:
        """Copy the sources and the farm's repositories into a sandbox, and return its Bazel."""
        tools = self._context.tools
        shell.copy_tar_into(self._tree.tar_chunks(), SOURCES)
        config = configure_driver(tools, shell, self.release, self.shims.toolchain, self.cuda)
        flags = supply_repositories(tools, shell, self._tree, config, self.installation)
        if Version(self.installation.version).major >= 6:
            flags.append("--noenable_bzlmod")
        hosts = HostList.of_workspaces(self._context.settings.bazel)
        return Bazel(self._context, shell, self.installation, hosts, flags)
