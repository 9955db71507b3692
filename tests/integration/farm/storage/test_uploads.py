"""Uploaded TensorFlows in the store."""

import pytest
from sqlalchemy import update

from tests.harness.ops import zip_of
from tests.harness.stub_builds import HOUR, artifact, build_of, claim, finished, new_plan, queue, report
from tests.harness.uploads import KERNEL_HEADER, tiny_tensorflow
from tffarm.errors import NotFoundError, TooLargeError
from tffarm.farm.db import ledger, statistics, uploads
from tffarm.farm.db.models import BuildRow
from tffarm.farm.instance import open_farm
from tffarm.farm.storage.eviction import collect
from tffarm.farm.storage.verification import verify
from tffarm.farm.uploads import find_upload, store_upload


@pytest.fixture
def upload(tmp_path):
    def store(state, text="one"):
        (tmp_path / "sent").write_bytes(zip_of(tiny_tensorflow({KERNEL_HEADER: text})).getvalue())
        with (tmp_path / "sent").open("rb") as sent:
            return store_upload(state, sent, "ada")[0]

    return store


def plan_against(upload):
    plan = new_plan()
    target = plan.target.model_copy(update={"distribution": "upload", "upload": upload.id})
    return plan.model_copy(update={"target": target, "tensorflow": upload.release.origin})


def gc(state, max_size, **options):
    return collect(state.database, state.blobs, max_size, **options)


def test_uploads_count_and_are_evicted_in_turn_with_builds(state, upload):
    old, build, new = upload(state, "old"), finished(state, b"aa"), upload(state, "new")
    assert ledger.stored_bytes(state.database) == old.size + 2 + new.size
    assert gc(state, None).freed_bytes == gc(state, 0, spare=HOUR).freed_bytes == 0

    dry, result = gc(state, new.size, dry_run=True), gc(state, new.size)

    assert result == dry.model_copy(update={"dry_run": False})
    assert (result.evicted_tensorflows, result.evicted, result.stored_bytes) == ([old.id], [build], new.size)
    assert [one.id for one in uploads.every(state.database)] == [new.id]


def test_an_upload_stays_while_a_build_waits_or_runs_and_the_build_outlasts_it(state, upload):
    stored = upload(state)
    build_id = queue(state, plan=plan_against(stored))
    assert gc(state, 0).evicted_tensorflows == []
    attempt = claim(state)
    assert gc(state, 0).evicted_tensorflows == []
    assert attempt.succeed(report(), [artifact(state, b"aa")])
    result = gc(state, 2)
    assert (result.evicted_tensorflows, result.stored_bytes) == ([stored.id], 2)
    assert not build_of(state, build_id).evicted_at


def test_a_build_against_an_upload_is_not_counted_for_the_release_that_it_claims(state, upload):
    against = plan_against(upload(state))
    for plan in (against, new_plan()):
        build_id = finished(state, b"aa", plan)
        with state.database.begin() as session:
            session.execute(update(BuildRow).where(BuildRow.id == build_id).values(kind="op"))
    assert [(key.tensorflow, count) for key, count in statistics.cached_op_counts(state.database).items()] == [
        ("2.19.1", 1)
    ]


def test_an_upload_that_is_lost_or_damaged_can_be_sent_again(state, upload):
    stored = upload(state)
    (blob,) = state.settings.data_dir.glob("blobs/v1/sha256/*/*")
    blob.unlink()
    with pytest.raises(NotFoundError, match="lost"):
        find_upload(state, stored.id)
    assert upload(state).id == stored.id
    blob.chmod(0o644)
    blob.write_bytes(bytes(stored.size))
    assert [lost.sha256 for lost in verify(state.database, state.blobs, after="", dry_run=False).lost] == [blob.name]
    assert uploads.every(state.database) == []


def test_an_upload_that_the_store_could_never_keep_is_refused(state, upload):
    small = open_farm(state.settings.model_copy(update={"max_storage_size": 100}))
    with pytest.raises(TooLargeError, match="TFFARM_MAX_STORAGE_SIZE"):
        upload(small)
    small.database.kw["bind"].dispose()
