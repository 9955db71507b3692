"""Running a `test_command`, and collecting the sanitizers' reports on it."""

import re
from collections.abc import Mapping, Sequence

from tffarm.linkcheck.report import LinkCheck
from tffarm_worker.command.machine import Machine
from tffarm_worker.context.shell import Outcome

_LOG = "sanitizer-report"
_LINES_OF_A_REPORT = 25


def run_test_command(
    machine: Machine, command: str, variables: Mapping[str, str], reports: Sequence[LinkCheck]
) -> Outcome:
    """Run the command at the top of the tree. Its output ends with the start of any sanitizer's report."""
    argv = ["bash", "-e", "-o", "pipefail", "-c", command]
    if not any(re.match(r"lib(a|ub)san\.", one.name) for report in reports for one in report.dependencies):
        return machine.run(argv, **variables)
    # A report on standard error is lost when pytest captures that and the process then dies.
    log = f"log_path={machine.shell.work / _LOG}"
    options = {
        "ASAN_OPTIONS": ":".join(filter(None, [variables.get("ASAN_OPTIONS"), log])),
        # By default UBSan lets the process go on, and the tests would pass.
        # Beside AddressSanitizer, only its summary reaches the log.
        "UBSAN_OPTIONS": f"halt_on_error=1:print_stacktrace=1:print_summary=1:report_error_type=1:{log}",
    }
    outcome = machine.run(argv, **{**variables, **options})
    show = ["sh", "-c", f"cat {_LOG}.* 2> /dev/null || true"]
    report = machine.shell.run(show, env={"PATH": machine.own_search_path}).output
    return Outcome(outcome.status, "\n".join([outcome.output, *report.splitlines()[:_LINES_OF_A_REPORT]]))
