"""Clients that wait, on a farm with no worker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.farms import serve
from tests.harness.quick_builds import running
from tffarm.errors import InvalidInputError


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("data"), "--no-worker") as farm:
        yield farm.client


def test_each_of_many_clients_is_woken_by_its_own_build_alone(client):
    ending, staying = ([client.submit(running()) for _ in range(10)] for _ in range(2))
    with ThreadPoolExecutor(30) as pool:
        ends = [pool.submit(client.wait, build) for build in ending]
        logs = [pool.submit(lambda build: "".join(client.log(build, follow=True)), build) for build in ending]
        others = [pool.submit(client.wait, build) for build in staying]
        assert client.get(staying[0], wait=0.3).state == "queued"
        for build in ending:
            client.cancel(build)
        assert [(end.result(20).id, end.result().state) for end in ends] == [(b.id, "cancelled") for b in ending]
        assert [log.result(20) for log in logs] == ["Cancelled.\n"] * 10
        assert not any(other.done() for other in others)
        for build in staying:
            client.cancel(build)


def test_one_of_a_tokens_requests_can_be_withdrawn_without_the_others(client):
    request = running()
    first, second = client.submit(request), client.submit(request)

    assert client.cancel(first, only_this=True).state == "queued"
    with pytest.raises(InvalidInputError, match="submission"):
        client.cancel(second.id, only_this=True)
    assert client.cancel(second, only_this=True).state == "cancelled"
