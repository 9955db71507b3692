"""`make bench`, or `make bench ROWS="op hit"`. docs/performance.md has the method."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import builds, cuda, projects, server

ROWS = {
    "op": builds.new_op,
    "embedded": builds.with_no_farm,
    "test": builds.one_line_test,
    "project": projects.twenty_files,
    "worker": projects.second_worker,
    "bazel": projects.bazel,
    "published": projects.published,
    "cuda": cuda.cuda,
    "hit": server.http_hit,
    "waiting": server.hit_while_waiting,
    "command": server.command_hit,
    "framework": server.framework,
    "download": server.download,
    "cancel": server.cancel,
}

os.environ["TFFARM_LOG_LEVEL"] = "warning"
if unknown := set(sys.argv[1:]) - ROWS.keys():
    sys.exit(f"There is no row {min(unknown)}. The rows are {', '.join(ROWS)}.")
print(f"{'Work':48}{'Baseline':>10}{'tffarm':>10}{'Ratio':>8}  Target", flush=True)
for name in sys.argv[1:] or ROWS:
    with TemporaryDirectory() as folder:
        ROWS[name](Path(folder))
