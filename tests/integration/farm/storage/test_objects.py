"""Cached objects among the other blobs of the store."""

from tests.harness.stub_builds import finished
from tffarm.farm.db import ledger, objects
from tffarm.farm.storage.eviction import collect, trim_objects


def add(state, *keys):
    for key in keys:
        objects.add(state.database, {key: state.blobs.put([key.encode() * 100])})


def kept(state):
    return sorted(objects.find(state.database, list("abcd")))


def test_the_least_recently_used_go_when_the_cache_passes_its_limit(state):
    add(state, *"abcd")
    objects.note_use(state.database, ["a"])

    trim_objects(state.database, state.blobs, 400)
    assert kept(state) == list("abcd")
    trim_objects(state.database, state.blobs, 250)
    assert (kept(state), ledger.stored_bytes(state.database)) == (["a", "d"], 200)


def test_objects_go_before_any_build_when_the_store_passes_its_limit(state):
    build = finished(state, b"x" * 100)
    add(state, "a", "b")
    assert collect(state.database, state.blobs, None).freed_bytes == 0

    planned = collect(state.database, state.blobs, 200, dry_run=True)
    assert (planned.evicted, planned.freed_bytes, kept(state)) == ([], 100, ["a", "b"])
    assert (collect(state.database, state.blobs, 200).evicted, kept(state)) == ([], ["b"])
    assert (collect(state.database, state.blobs, 0).evicted, kept(state)) == ([build], [])


def test_an_entry_that_is_replaced_frees_its_blob(state):
    add(state, "a")
    objects.add(state.database, {"a": state.blobs.put([b"new"])})

    assert collect(state.database, state.blobs, None).stored_bytes == 3
