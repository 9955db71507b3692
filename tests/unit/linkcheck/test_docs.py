import re
from pathlib import Path

from tffarm.linkcheck.explanations import explain

ROOT = Path(__file__).parents[3]
FINDINGS = (ROOT / "docs/findings.md").read_text()


def test_every_finding_has_an_entry_in_the_docs():
    packages = [ROOT / "tffarm", ROOT / "api", ROOT / "worker"]
    source = "".join(
        path.read_text() for folder in packages for kind in ("*.py", "*.toml") for path in folder.rglob(kind)
    )
    codes = set(re.findall(r'(?:\bcode ?= ?|\berror\(\s*)"([a-z0-9]+(?:-[a-z0-9]+)+)"', source))
    assert {"framework-not-linked", "macro-conflict", "cuda-sources-skipped"} <= codes
    assert codes - set(re.findall(r"^### (\S+)$", FINDINGS, re.MULTILINE)) == set()


def test_explain_gives_each_quoted_error_the_code_that_it_stands_under():
    entries = re.findall(r"^### (\S+)\n\n```\n(.*?)```", FINDINGS, re.MULTILINE | re.DOTALL)
    quoted = {line: [code] for code, lines in entries for line in lines.splitlines()}
    assert len(quoted) > 40
    assert {line: [finding.code for finding in explain(line)] for line in quoted} == quoted
