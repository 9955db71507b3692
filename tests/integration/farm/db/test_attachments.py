from tests.harness.stub_builds import build_of, claim, new_plan, queue, report
from tffarm.farm.db import ledger
from tffarm.farm.db.attempts import StoredArtifact


def test_an_attachment_is_kept_for_its_build_which_is_evicted_if_it_is_lost(state):
    sources, headers = (state.blobs.put([content]) for content in (b"sources", b"headers"))
    build_id = queue(state, plan=new_plan(sources.sha256))
    assert claim(state).succeed(report(), [StoredArtifact("headers-0.tar.gz", headers, None)])

    build = build_of(state, build_id)
    assert (build.artifacts, [one.sha256 for one in build.attachments]) == ([], [headers.sha256])
    assert ledger.is_used(state.database, headers.sha256)
    assert ledger.retire(state.database, sources.sha256, lambda sha256: None) == []
    assert ledger.retire(state.database, headers.sha256, lambda sha256: None) == [build_id]
