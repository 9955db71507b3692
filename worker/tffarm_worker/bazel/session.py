"""Running Bazel in a sandbox, within the build's limits and with its downloads served by the worker."""

import re
from collections.abc import Mapping, Sequence
from itertools import filterfalse

from tffarm.results import FailureKind
from tffarm.settings import GIB, MIB, Settings
from tffarm_worker.bazel.events import Events
from tffarm_worker.bazel.fetch_failures import fetch_failure, lacked_a_repository
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.bazel.workspace_log import as_requested, declared_downloads
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError, failed
from tffarm_worker.context.shell import SOURCES, Shell
from tffarm_worker.downloads.cache import DownloadCache
from tffarm_worker.downloads.channel import Channel
from tffarm_worker.downloads.downloader import Declaration, Downloader
from tffarm_worker.downloads.hosts import HostList

_MEMORY_PER_JOB = 2 * GIB
_SECONDS_BETWEEN_REPORTS = 5
_OUT_OF_MEMORY = 33
_RESOURCES = ("--local_resources=cpu", "--local_resources=memory")
_OLD_RESOURCES = ("--local_cpu_resources", "--local_ram_resources")
_WORKSPACE_LOG = "repositories.log"
# Bazel's progress, its rules, and the paths of logs that are gone with the sandbox.
_NOT_OF_A_TEST = re.compile(r"INFO: (Elapsed|Build|From Testing|\d+ proc)|\[[\d,]+ / [\d,]+\] |={80}$|.*/test\.log\)?$")

# Older Bazels insist on touching their install base, so the sandbox gets its own. The helper programs in it count
# only as regular files, and look for their libraries four folders up.
_INSTALL_BASE = "prefix/share/bazel/install/base"
SERVER_JAR = f"{_INSTALL_BASE}/A-server.jar"
_MIRROR_INSTALLATION = """mkdir -p "$2" && ln -s "$1/lib" prefix && for path in "$0"/*; do
  if [ -f "$path" ] && [ -x "$path" ]; then cp -p "$path" "$2"; else ln -s "$path" "$2"; fi || exit
done"""

# The events carry all that Bazel prints, once it has got as far as writing them.
_FOLLOW_EVENTS = """: > "$0/events.json" > "$0/repositories.log"
"$@" > "$0/console.log" 2>&1 &
tail --pid=$! --sleep-interval=0.02 --lines=+1 --follow "$0/events.json" 2> /dev/null
wait $!"""


def _heap_and_jobs(settings: Settings) -> tuple[int, int]:
    """Return Bazel's heap size and number of jobs. By itself, it would size them to the machine and not the sandbox."""
    heap = max(settings.build_memory // 4, 512 * MIB)
    return heap, max(1, min(settings.build_cpus, (settings.build_memory - heap) // _MEMORY_PER_JOB))


class FailedTestsError(Exception):
    """Bazel has built the tests, and those with these labels did not pass."""

    def __init__(self, labels: Sequence[str], output: str) -> None:
        super().__init__(*labels)
        self.labels = sorted(labels)
        self.output = output


class AnalysisFailedError(BuildFailedError):
    """Bazel has failed, but not in any action or test."""

    def __init__(self, error: BuildFailedError, output: str) -> None:
        super().__init__(error.failure)
        self.output = output


class Bazel:
    """Bazel in one sandbox. `flags` go to every command, and override the workspace's .bazelrc."""

    def __init__(
        self,
        context: BuildContext,
        shell: Shell,
        installation: Installation,
        hosts: HostList,
        flags: Sequence[str],
        environment: Mapping[str, str] = {},
        java_options: Sequence[str] = (),
    ) -> None:
        self._context = context
        self._shell = shell
        cache = DownloadCache(context.settings.data_dir.resolve(), context.settings.bazel, context.journal.progress)
        self.downloader = Downloader(cache, hosts, context.tools.index, context.journal)
        self._channel = Channel(shell, installation.python, self.downloader, context.journal)
        shell.run_checked(
            ["sh", "-c", _MIRROR_INSTALLATION, installation.install_base, installation.prefix, _INSTALL_BASE]
        )
        path, work = installation.search_path, shell.work
        self._environment = {"PATH": path, "USER": "builder", "JAVA_HOME": str(installation.java_home), **environment}
        heap, jobs = _heap_and_jobs(context.settings)
        self._startup = [
            # No process outlives its command in a sandbox, so there can be no server.
            *("bazel", "--batch", "--nosystem_rc", "--nohome_rc"),
            *(f"--install_base={work / _INSTALL_BASE}", f"--server_javabase={installation.java_home}"),
            *(f"--output_user_root={work / 'bazel'}", f"--output_base={work / 'bazel/base'}"),
            *(f"--host_jvm_args=-Xmx{heap // MIB}m", "--host_jvm_args=-XX:TieredStopAtLevel=1"),
            *(f"--host_jvm_args={option}" for option in (*self._channel.java_options, *java_options)),
        ]
        cpu_option, memory_option = _RESOURCES if installation.major >= 7 else _OLD_RESOURCES
        self._flags = [
            *(f"--jobs={jobs}", f"{cpu_option}={jobs}"),
            f"{memory_option}={max(context.settings.build_memory - heap, heap) // MIB}",
            *("--incompatible_strict_action_env", f"--action_env=PATH={path}", f"--host_action_env=PATH={path}"),
            # Bazel must wait longer for the worker than that waits for a server.
            *("--http_timeout_scaling=10", "--repository_cache=", "--disk_cache="),
            *("--remote_cache=", "--remote_executor=", "--bes_backend="),
            f"--experimental_workspace_rules_log_file={work / _WORKSPACE_LOG}",
            *(f"--build_event_json_file={work / 'events.json'}", "--bes_outerr_buffer_size=1"),
            *("--color=no", "--curses=no", "--ui_actions_shown=1", "--noannounce_rc", "--show_result=0"),
            f"--show_progress_rate_limit={_SECONDS_BETWEEN_REPORTS}",
        ]
        self._flags += flags

    def run(self, command: str, labels: Sequence[str], *flags: str) -> Events:
        argv = [*self._startup, command, *self._flags, *flags, "--", *labels]
        while True:
            events = Events(self._write)
            outcome = self._channel.run(
                ["bash", "-c", _FOLLOW_EVENTS, self._shell.work, *argv],
                cwd=SOURCES,
                env=self._environment,
                stdout=events.feed,
            )
            declarations = self._declarations()
            if outcome.succeeded:
                self.downloader.settle(declarations, were_accepted=True)
                return events
            text = events.text if events.is_complete else self._shell.run(["tail", "-c", "8000", "console.log"]).output
            text = self._with_relative_paths(text or outcome.output)
            declarations = as_requested(declarations, text)
            if not self.downloader.settle(declarations, were_accepted=not lacked_a_repository(text)):
                raise self._failure(events, text, outcome.status, declarations)
            self._context.journal.progress("Running Bazel again, with the files that have the declared checksums")

    def forget(self) -> None:
        """Make the next run perform, and so log, each action that it needs, and report only its own downloads."""
        self._shell.run_checked(["rm", "-rf", "bazel/base/action_cache"])
        self.downloader.failures.clear()

    def _declarations(self) -> list[Declaration]:
        log = self._context.scratch / _WORKSPACE_LOG
        self._shell.copy_out({_WORKSPACE_LOG: log})
        return list(dict.fromkeys(declared_downloads(log)))

    def _write(self, text: str) -> None:
        self._context.journal.write(self._with_relative_paths(text))

    def _with_relative_paths(self, text: str) -> str:
        return text.replace(f"{self._shell.work / SOURCES}/", "")

    def _failure(
        self, events: Events, text: str, status: int, declarations: Sequence[Declaration]
    ) -> BuildFailedError | FailedTestsError:
        if events.failed_actions:
            action = events.failed_actions[0]
            is_link = action.mnemonic == "CppLink"
            kind, verb = (FailureKind.LINK, "link") if is_link else (FailureKind.COMPILE, "build")
            return failed(
                kind, f"{action.label} does not {verb}.", text, tensorflow=self._context.plan.target.tensorflow
            )
        if events.failed_tests:
            lines = text[max(text.find("==== Test output for"), 0) :].lstrip("= ").splitlines()
            return FailedTestsError(events.failed_tests, "\n".join(filterfalse(_NOT_OF_A_TEST.match, lines)))
        if status == _OUT_OF_MEMORY:
            return failed(FailureKind.OUT_OF_MEMORY, "Bazel used up its quarter of TFFARM_BUILD_MEMORY.")
        if lacked_a_repository(text):
            return AnalysisFailedError(fetch_failure(text, declarations, self.downloader.failures), text)
        return AnalysisFailedError(failed(self._context.journal.failure_kind, "Bazel failed.", text), text)
