"""Running Bazel with no network: after each run that lacked a download, the worker fetches it and tries again."""

import re
from collections.abc import Mapping, Sequence
from itertools import filterfalse

from packaging.version import Version

from tffarm.results import FailureKind
from tffarm.settings import GIB, MIB, Settings
from tffarm_worker.bazel import dependencies
from tffarm_worker.bazel.events import Events
from tffarm_worker.bazel.installation import Installation
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import BuildFailedError, failed
from tffarm_worker.context.shell import SOURCES, Shell

_MEMORY_PER_JOB = 2 * GIB
_SECONDS_BETWEEN_REPORTS = 5
_OUT_OF_MEMORY = 33
_RESOURCES = ("--local_resources=cpu", "--local_resources=memory")
_OLD_RESOURCES = ("--local_cpu_resources", "--local_ram_resources")
_FETCH_FAILED = re.compile(r"error occurred during the fetch of repository '(.+?)'|no such package '@@?([^/']+)//")
# Bazel's progress, its rules, and the paths of logs that are gone with the sandbox.
_NOT_OF_A_TEST = re.compile(r"INFO: (Elapsed|Build|From Testing|\d+ proc)|\[[\d,]+ / [\d,]+\] |={80}$|.*/test\.log\)?$")

# Older Bazels insist on touching their install base, so the sandbox gets its own. The helper programs in it count
# only as regular files, and look for their libraries four folders up.
_INSTALL_BASE = "prefix/share/bazel/install/base"
_MIRROR_INSTALLATION = """mkdir -p "$2" && ln -s "$1/lib" prefix && for path in "$0"/*; do
  if [ -f "$path" ] && [ -x "$path" ]; then cp -p "$path" "$2"; else ln -s "$path" "$2"; fi || exit
done"""

# The events carry all that Bazel prints, once it has got as far as writing them.
_FOLLOW_EVENTS = """: > "$0/events.json"
"$@" > "$0/console.log" 2>&1 &
tail --pid=$! --sleep-interval=0.1 --lines=+1 --follow "$0/events.json" 2> /dev/null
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


class Bazel:
    """Bazel in one sandbox. `flags` go to every command, and override the workspace's .bazelrc."""

    def __init__(
        self,
        context: BuildContext,
        shell: Shell,
        installation: Installation,
        flags: Sequence[str],
        environment: Mapping[str, str] = {},
    ) -> None:
        self._context = context
        self._shell = shell
        self._fetcher = dependencies.Fetcher(shell, context.settings, context.journal, context.scratch)
        shell.run_checked(
            ["sh", "-c", _MIRROR_INSTALLATION, installation.install_base, installation.prefix, _INSTALL_BASE]
        )
        path, work = installation.search_path, shell.work
        self._environment = {"PATH": path, "USER": "builder", "JAVA_HOME": str(installation.java_home), **environment}
        heap, jobs = _heap_and_jobs(context.settings)
        self._startup = [
            # No process outlives its command in a sandbox, so there can be no server.
            *("bazel", "--batch", "--nosystem_rc", "--nohome_rc", f"--bazelrc={work / dependencies.BAZELRC}"),
            *(f"--install_base={work / _INSTALL_BASE}", f"--server_javabase={installation.java_home}"),
            *(f"--output_user_root={work / 'bazel'}", f"--output_base={work / 'bazel/base'}"),
            *(f"--host_jvm_args=-Xmx{heap // MIB}m", "--host_jvm_args=-XX:TieredStopAtLevel=1"),
        ]
        major = Version(installation.version).major
        cpu_option, memory_option = _RESOURCES if major >= 7 else _OLD_RESOURCES
        self._flags = [
            *(f"--jobs={jobs}", f"{cpu_option}={jobs}"),
            f"{memory_option}={max(context.settings.build_memory - heap, heap) // MIB}",
            *("--incompatible_strict_action_env", f"--action_env=PATH={path}", f"--host_action_env=PATH={path}"),
            *("--experimental_repository_disable_download", "--repository_cache=", "--disk_cache="),
            *("--remote_cache=", "--remote_executor=", "--bes_backend="),
            f"--experimental_workspace_rules_log_file={work / dependencies.LOG}",
            *(f"--build_event_json_file={work / 'events.json'}", "--bes_outerr_buffer_size=1"),
            *("--color=no", "--curses=no", "--ui_actions_shown=1", "--noannounce_rc", "--show_result=0"),
            f"--show_progress_rate_limit={_SECONDS_BETWEEN_REPORTS}",
        ]
        if major >= 6:
            self._flags.append("--noenable_bzlmod")
        self._flags += flags

    def run(self, command: str, labels: Sequence[str], *flags: str) -> Events:
        argv = [*self._startup, command, *self._flags, *flags, "--", *labels]
        while True:
            events = Events(self._write)
            outcome = self._shell.run(
                ["bash", "-c", _FOLLOW_EVENTS, self._shell.work, *argv],
                cwd=SOURCES,
                env=self._environment,
                stdout=events.feed,
            )
            if outcome.succeeded:
                return events
            text = events.text if events.is_complete else self._shell.run(["tail", "-c", "8000", "console.log"]).output
            if events.failed_actions or events.failed_tests or not self._fetcher.supply_missing():
                raise self._failure(events, self._with_relative_paths(text), outcome.status)
            self._context.journal.progress("Running Bazel again, with what it lacked")

    def _write(self, text: str) -> None:
        self._context.journal.write(self._with_relative_paths(text))

    def _with_relative_paths(self, text: str) -> str:
        return text.replace(f"{self._shell.work / SOURCES}/", "")

    def _failure(self, events: Events, text: str, status: int) -> BuildFailedError | FailedTestsError:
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
        if repository := _FETCH_FAILED.search(text):
            if self._fetcher.problems:
                return failed(FailureKind.DEPENDENCY, "\n".join(self._fetcher.problems[:10]))
            message = (
                f"The repository @{repository[1] or repository[2]} cannot be fetched. Builds have no network: the "
                "farm brings what WORKSPACE declares with a checksum, as http_archive does, and reads no MODULE.bazel."
            )
            return failed(FailureKind.DEPENDENCY, message, text)
        return failed(self._context.journal.failure_kind, "Bazel failed.", text)
