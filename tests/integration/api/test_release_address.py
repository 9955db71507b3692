import pytest

FILE = "linux-x86_64/cpu/libtensorflow_framework.so.2"


@pytest.mark.parametrize("version", ["2.19", "2.19.1"])
def test_every_answer_names_the_release_and_must_be_revalidated(farm, version):
    address = f"/v1/tensorflow/{version}/{FILE}"
    head = farm.http.head(address)
    part = farm.http.get(address, headers={"Range": "bytes=0-3"})
    unchanged = farm.http.get(address, headers={"If-None-Match": head.headers["ETag"]})

    assert [answer.status_code for answer in (head, part, unchanged)] == [200, 206, 304]
    for answer in (head, part, unchanged):
        assert answer.headers["Cache-Control"] == "no-cache"
        assert answer.headers["X-TensorFlow-Version"] == "2.19.1"
        assert answer.headers["Content-Location"] == f"/v1/tensorflow/2.19.1/{FILE}"
    assert farm.http.head(head.headers["Content-Location"]).headers["ETag"] == head.headers["ETag"]
