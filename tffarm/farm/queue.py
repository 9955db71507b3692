"""Celery. A message only says that a queue has work: the database says which build, and whose turn it is."""

import logging
import ssl

from celery import Celery
from kombu.exceptions import OperationalError

from tffarm.errors import InvalidInputError
from tffarm.model.kinds import SOURCE_QUEUE

TASK = "tffarm.build"

_BROKER_ERRORS = (OperationalError, OSError)
_WRONG_ADDRESS = (
    "TFFARM_BROKER_URL must be like redis://host:6379 or rediss://:password@host?ssl_ca_certs=/path/ca.pem."
)

logger = logging.getLogger(__name__)


def celery_app(broker_url: str) -> Celery:
    app = Celery("tffarm", broker=broker_url, set_as_current=False)
    app.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_connection_timeout=2,
    )
    if broker_url.startswith("memory"):
        # This transport polls, and a worker at its prefetch limit sleeps for two seconds at a time.
        app.conf.update(broker_transport_options={"polling_interval": 0.01}, worker_prefetch_multiplier=0)
    else:
        # A busy worker leaves messages to an idle one.
        app.conf.update(
            broker_transport_options={"socket_connect_timeout": 2, "socket_timeout": 5, "max_retries": 0},
            worker_prefetch_multiplier=1,
            worker_disable_prefetch=True,
        )
    if broker_url.startswith("rediss"):
        # Without options kombu checks no certificate. The address's own `ssl_` options replace these, and redis-py
        # checks whatever they do not turn off.
        app.conf.update(broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True})
    try:
        app.connection_for_write().release()
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInputError(_WRONG_ADDRESS) from error
    return app


def announce_work(app: Celery, queue: str) -> None:
    """Call this after the commit. A message that is lost costs seconds: idle workers look for themselves."""
    if queue == SOURCE_QUEUE:
        return  # Celery's threads are kept for short builds.
    try:
        app.send_task(TASK, queue=queue, ignore_result=True)
    except _BROKER_ERRORS as error:
        logger.warning("The broker took no message for %s: %s", queue, error)


def broker_fault(app: Celery) -> str | None:
    """Why the broker cannot be used, or None if it can."""
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except _BROKER_ERRORS as error:
        return str(error)
    return None
