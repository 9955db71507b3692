"""The Celery app and its broker. A message says only that a queue has work: the database says which build is next."""

import logging
import ssl

from celery import Celery
from kombu.exceptions import OperationalError

from tffarm.errors import InvalidInputError

TASK = "tffarm.build"

_BROKER_ERRORS = (OperationalError, OSError)
_WRONG_ADDRESS = (
    "TFFARM_BROKER_URL must be like redis://host:6379 or rediss://:password@host?ssl_ca_certs=/path/ca.pem."
)

logger = logging.getLogger(__name__)


def celery_app(broker_url: str, *, timeout: float = 1) -> Celery:
    """Return an app that waits `timeout` seconds for Redis. A submission waits that long for a Redis that hangs."""
    app = Celery("tffarm", broker=broker_url, set_as_current=False)
    app.conf.update(task_ignore_result=True, task_publish_retry=False, broker_connection_timeout=timeout)
    if broker_url.startswith("memory"):
        # This transport polls. Its worker is in the same process, and is woken when a message is sent.
        app.conf.update(broker_transport_options={"polling_interval": 1})
    else:
        options = {"socket_connect_timeout": timeout, "socket_timeout": timeout, "max_retries": 0}
        app.conf.update(broker_transport_options=options)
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
    """Tell the workers of a build that has been committed. If the message is lost, they find the build by polling."""
    try:
        app.send_task(TASK, queue=queue, ignore_result=True)
    except _BROKER_ERRORS as error:
        logger.warning("The broker took no message for %s: %s", queue, error)


def broker_fault(app: Celery) -> str | None:
    """Return the reason why the broker cannot be used, or None if it can."""
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except _BROKER_ERRORS as error:
        return str(error)
    return None
