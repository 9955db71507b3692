"""A shared build shows each submitter their own request and origin."""

from sqlalchemy import select

from tests.harness.stub_builds import new_plan
from tffarm.farm.db import records, submissions
from tffarm.farm.db.models import SubmissionRow

ORIGIN = {"address": "https://host/repo.git", "commit": "a" * 40}


def test_a_submitter_sees_their_own_request_and_others_the_one_that_started_the_build(state):
    plan, first = new_plan(), {"tensorflow": "2.19", "origin": ORIGIN}
    started = submissions.submit(state.database, plan, "ada", request=first)
    submissions.join(state.database, plan, "bob", request={"tensorflow": "2.19.1"})
    submissions.join(state.database, plan, "eve", request=first)
    submissions.join(state.database, plan, "ada", request={"tensorflow": "2.19.*"})

    def seen_by(submitter, submission=None):
        build = records.get_build_for(state.database, started.build_id, submitter, submission)
        return build.request, build.origin and build.origin.model_dump(exclude_none=True)

    assert seen_by("ada", started.id) == seen_by("eve") == seen_by("reader") == ({"tensorflow": "2.19"}, ORIGIN)
    assert [seen_by("ada"), seen_by("bob")] == [({"tensorflow": "2.19.*"}, None), ({"tensorflow": "2.19.1"}, None)]
    with state.database() as session:
        assert len([request for request in session.scalars(select(SubmissionRow.request)) if request]) == 2


def test_the_record_has_the_project_files_fields_and_neither_sources_nor_credentials(farm):
    files = {"op.c": "int recorded;", "tffarm.toml": 'tensorflow = "2.19.1"\n'}
    origin = ORIGIN | {"address": "https://me:secret@host/<b>repo.git?token=secret"}

    build = farm.client.build({"sources": {"files": files}, "origin": origin})

    assert (build.request, build.origin.address) == ({"tensorflow": "2.19.1"}, "https://host/<b>repo.git")
    assert "https://host/&lt;b&gt;repo.git" in farm.http.get(f"/builds/{build.id}").text
