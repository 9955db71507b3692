"""`make bench`, or `make bench ROWS="op hit"`. docs/performance.md has the method."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import builds, server

ROWS = {
    "op": builds.new_op,
    "test": builds.one_line_test,
    "project": builds.project,
    "cuda": builds.cuda,
    "hit": server.http_hit,
    "command": server.command_hit,
    "framework": server.framework,
    "download": server.download,
    "cancel": server.cancel,
}

os.environ["TFFARM_LOG_LEVEL"] = "warning"
if unknown := set(sys.argv[1:]) - ROWS.keys():
    sys.exit(f"There is no row {min(unknown)}. The rows are {', '.join(ROWS)}.")
print(f"{'Work':44}{'Baseline':>10}{'tffarm':>10}{'Ratio':>8}  Target", flush=True)
for name in sys.argv[1:] or ROWS:
    with TemporaryDirectory() as folder:
        ROWS[name](Path(folder))
