"""`make bench`, or `make bench ROWS="op hit"`. docs/performance.md has the method."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import compiling, serving

ROWS = {
    "op": compiling.new_op,
    "project": compiling.project,
    "cuda": compiling.cuda,
    "hit": serving.http_hit,
    "command": serving.command_hit,
    "framework": serving.framework,
    "download": serving.download,
    "cancel": serving.cancel,
}

os.environ["TFFARM_LOG_LEVEL"] = "warning"
if unknown := set(sys.argv[1:]) - ROWS.keys():
    sys.exit(f"There is no row {min(unknown)}. The rows are {', '.join(ROWS)}.")
print(f"{'Work':44}{'Baseline':>10}{'tffarm':>10}{'Ratio':>8}  Target", flush=True)
for name in sys.argv[1:] or ROWS:
    with TemporaryDirectory() as folder:
        ROWS[name](Path(folder))
