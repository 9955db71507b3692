from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event, Thread

import pytest
from sqlalchemy.exc import OperationalError

from tffarm_worker.service import dispatcher as module
from tffarm_worker.service.dispatcher import Dispatcher


class Rig:
    """A dispatcher whose database is a list, and whose pool only records what it is given."""

    def __init__(self, slots, ready=()):
        self.ready = list(ready)
        self.started = SimpleQueue()
        self.takes_builds = True
        self.before_claim = lambda: None
        self.dispatcher = Dispatcher(
            ["queue"],
            slots,
            claim=self._claim,
            submit=lambda attempt, on_end: self.started.put((attempt, on_end)),
            takes_builds=lambda: self.takes_builds,
        )

    def next_started(self):
        return self.started.get(timeout=10)

    def _claim(self, queues):
        self.before_claim()
        return self.ready.pop(0) if self.ready else None


@pytest.fixture
def start_polling(monkeypatch):
    stop = Event()

    def start(rig, seconds):
        monkeypatch.setattr(module, "POLL_SECONDS", seconds)
        Thread(target=rig.dispatcher.poll, args=(stop,), daemon=True).start()

    yield start
    stop.set()


def test_a_message_starts_one_build():
    rig = Rig(2, ["a", "b"])
    assert rig.dispatcher.on_message()
    assert (rig.next_started()[0], rig.ready) == ("a", ["b"])


def test_a_message_with_no_build_behind_it_is_consumed():
    rig = Rig(1)
    assert rig.dispatcher.on_message()
    assert rig.started.empty()
    assert rig.dispatcher.wants_messages


def test_messages_beyond_the_slots_are_refused():
    rig = Rig(3, "abcdefgh")
    rig.before_claim = lambda: Event().wait(0.005)
    with ThreadPoolExecutor(8) as pool:
        taken = list(pool.map(lambda _: rig.dispatcher.on_message(), range(8)))
    assert (taken.count(True), len(rig.ready), rig.dispatcher.wants_messages) == (3, 5, False)

    _, on_end = rig.next_started()
    on_end()
    assert rig.dispatcher.wants_messages


def test_a_worker_that_takes_no_builds_refuses_messages_and_claims_nothing():
    rig = Rig(1, ["a"])
    rig.takes_builds = False
    assert not rig.dispatcher.wants_messages
    assert not rig.dispatcher.on_message()
    assert rig.ready == ["a"]


def test_messages_are_refused_until_a_poll_reaches_the_database_again(start_polling):
    def fail():
        raise OperationalError("SELECT", None, OSError("refused"))

    rig = Rig(2, ["a"])
    rig.before_claim = fail
    assert not rig.dispatcher.on_message()
    assert not rig.dispatcher.wants_messages

    rig.before_claim = lambda: None
    start_polling(rig, 0.001)
    assert rig.next_started()[0] == "a"
    assert rig.dispatcher.wants_messages


def test_the_end_of_a_build_fills_every_free_slot_without_waiting_for_a_poll(start_polling):
    rig = Rig(2, "abcd")
    start_polling(rig, 3600)
    rig.dispatcher.on_message()
    _, on_end = rig.next_started()
    on_end()
    assert [rig.next_started()[0] for _ in range(2)] == ["b", "c"]


def test_a_dispatcher_is_busy_from_the_start_of_a_claim_to_the_end_of_its_build():
    rig, idle_during_claim = Rig(1, ["a"]), []
    rig.before_claim = lambda: idle_during_claim.append(rig.dispatcher.wait_until_idle(0))
    rig.dispatcher.on_message()
    assert (idle_during_claim, rig.dispatcher.wait_until_idle(0)) == ([False], False)

    _, on_end = rig.next_started()
    on_end()
    assert rig.dispatcher.wait_until_idle(0)
