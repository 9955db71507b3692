"""A real Redis, with a certificate of its own making for the address 127.0.0.1."""

import pytest
import redis

from tests.harness.servers import Redis, free_port
from tests.harness.web import certified
from tffarm.errors import InvalidInputError
from tffarm.farm.queue import announce_work, broker_fault, celery_app


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    certificate = certified(folder)
    options = f"--tls-port {port} --tls-cert-file cert --tls-key-file key --tls-auth-clients no"
    with Redis(folder, *options.split()) as running:
        running.tls_port, running.certificate = port, certificate.file
        yield running.ready()


def messages_that_arrive(server, url):
    with redis.from_url(server.url) as plain:
        plain.flushall()
        announce_work(celery_app(url), "queue")
        return plain.llen("queue")


@pytest.mark.parametrize("query", ["", "?ssl_check_hostname=true"])
def test_a_certificate_that_is_not_trusted_is_refused(server, query):
    url = f"rediss://127.0.0.1:{server.tls_port}{query}"
    assert "CERTIFICATE_VERIFY_FAILED" in broker_fault(celery_app(url))
    assert messages_that_arrive(server, url) == 0


@pytest.mark.parametrize("trusted_by", ["SSL_CERT_FILE", "ssl_ca_certs"])
def test_a_trusted_certificate_is_good_only_for_its_own_host(server, monkeypatch, trusted_by):
    query = f"?ssl_ca_certs={server.certificate}"
    if trusted_by == "SSL_CERT_FILE":
        query = ""
        monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
    assert messages_that_arrive(server, f"rediss://127.0.0.1:{server.tls_port}{query}") == 1
    assert "Hostname mismatch" in broker_fault(celery_app(f"rediss://localhost:{server.tls_port}{query}"))


@pytest.mark.parametrize("ending", ["?ssl_cert_reqs=maybe", "?no_such_option=1", ":port"])
def test_a_malformed_address_is_named(ending):
    with pytest.raises(InvalidInputError, match="TFFARM_BROKER_URL"):
        celery_app(f"rediss://127.0.0.1{ending}")
