"""What a build is shown to do, as `Build.evidence` and as the report, the table and the pages print it."""

from datetime import UTC, datetime

import pytest
from fastapi import Request

from tffarm.cli.progress import print_build
from tffarm.linkcheck.report import CheckTarget, LinkCheck, LoadTest, ProjectTest
from tffarm.results import Artifact, Build, Provenance, State, Step, Target
from tffarm_api.pages.rendering import fragment

NOW = datetime.now(UTC)


def artifact(load="passed", cuda=None, **test):
    report = LinkCheck(
        path="op.so",
        verdict="pass",
        target=CheckTarget(platform="linux-x86_64", cuda=cuda),
        format="ELF",
        architecture="x86_64",
        load_test=LoadTest(status=load),
        **({"test": ProjectTest(**{"status": "passed", **test})} if test else {}),
    )
    return Artifact(name="op.so", sha256="0", size=1, url="/op.so", link_check=report)


def build(*artifacts, cuda=None, steps=(), state=State.SUCCEEDED):
    return Build(
        id="b1",
        kind="op",
        state=state,
        cached=False,
        target=Target(tensorflow="2.19.1", distribution="tensorflow", cuda=cuda, platform="linux-x86_64"),
        artifacts=artifacts,
        warnings=[],
        steps=[Step(name=name, started_at=NOW, seconds=1) for name in steps],
        provenance=Provenance(),
        created_at=NOW,
        **dict.fromkeys(["failure", "notice", "started_at", "ended_at"]),
    )


@pytest.mark.parametrize(
    ("result", "evidence"),
    [
        (build(artifact(device="CPU")), "tested"),
        (build(artifact(load="not-run", device="CPU")), "tested"),
        (build(artifact(device="CPU"), artifact()), "loaded"),
        (build(artifact(), artifact(load="not-run")), "link-checked"),
        (build(artifact(load="not-run", status="not-run", command="pytest"), steps=["test"]), "link-checked"),
        (build(artifact(device="CPU"), cuda="12.4"), "tested on CPU"),
        (build(artifact(device=None), cuda="12.4"), "tested on CPU"),
        (build(artifact(device="CPU", cuda="12.4")), "tested on CPU"),
        (build(artifact(device="NVIDIA H100"), cuda="12.4"), "tested on GPU"),
        (build(steps=["build", "test"]), "tested"),
        (build(steps=["build", "test"], cuda="12.4"), "tested on CPU"),
        (build(steps=["build", "test"], state=State.FAILED), None),
        (build(steps=["build"]), None),
    ],
)
def test_a_builds_evidence_is_that_of_its_weakest_artifact(result, evidence):
    assert result.evidence == evidence


def test_the_report_says_how_the_tests_ran(capsys):
    tested = artifact(command="pytest [x]", python="3.11", device="CPU", reason="no GPU code ran")

    print_build(build(tested, cuda="12.4"))

    text = " ".join(capsys.readouterr().out.split())
    assert "Test passed: no GPU code ran pytest [x], Python 3.11, on CPU" in text
    assert text.endswith("CUDA 12.4, linux-x86_64 (tested on CPU)")


def test_the_pages_show_the_evidence_and_keep_a_command_as_text():
    request = Request({"type": "http", "path": "/", "query_string": b"", "headers": []})
    result = build(artifact(command="<b>pytest", python="3.11", device="CPU", reason="<i>why"), cuda="12.4")
    values = {"log": "", "log_limit": 1, "bars": [], "farm_url": "", "is_locked": False}

    page = fragment("build", request=request, visitor=None, build=result, **values)
    listing = fragment(
        "builds", request=request, visitor=None, builds=[result], filters={}, older=None, states=[], kinds=[]
    )

    assert ">tested on CPU<" in page
    assert ">tested on CPU<" in listing
    assert "&lt;i&gt;why" in page
    assert "<code>&lt;b&gt;pytest</code>, Python 3.11, on CPU" in page
