"""The worker's Celery consumer: it takes messages while a slot is free, and answers `celery inspect`.

The broker is not trusted. A task message is never decoded: it only prompts a dispatcher to ask the database. Of the
remote control commands, only those that read the worker's state are answered.
"""

import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import kombu
from celery import Celery, bootsteps
from celery.worker.consumer import Connection, Consumer
from celery.worker.control import Panel
from celery.worker.pidbox import Pidbox

from tffarm.farm.queue import celery_app
from tffarm_worker.service.dispatcher import Dispatcher

_READ_ONLY_COMMANDS = ("active", "ping", "registered", "stats")
# No arguments, and no `pattern`, which is a regular expression that could keep the whole process busy.
_COMMAND_FIELDS = ("method", "destination", "reply_to", "ticket")
# This must be longer than the one second for which kombu's BRPOP blocks.
_SOCKET_SECONDS = 5
_WAIT_SECONDS = 1
_WAIT_SECONDS_WHILE_PAUSED = 0.02


def consumer_app(broker_url: str) -> Celery:
    """Return a Celery app whose connections can wait for messages."""
    app = celery_app(broker_url, timeout=_SOCKET_SECONDS)
    app.conf.update(broker_connection_retry_on_startup=True, broker_connection_max_retries=None)
    app.conf.broker_transport_options |= {
        # A lost message costs a second at most, so Redis need not keep a copy of each until it is acknowledged.
        "ack_emulation": False,
        # The connection for remote control only listens. Without probes it would never notice that Redis has gone.
        "socket_keepalive": True,
        "socket_keepalive_options": {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 5},
    }
    return app


class _Subscription:
    """Consumes one dispatcher's queues for as long as it wants messages."""

    def __init__(self, dispatcher: Dispatcher, app: Celery, connection: kombu.Connection) -> None:
        self._dispatcher = dispatcher
        self.queues = [app.amqp.queues[name] for name in dispatcher.queues]
        # Each has its own channel, since a channel that is waiting for some queues cannot add others for a second.
        self._consumer = kombu.Consumer(connection.channel(), self.queues, on_message=self._on_message)
        self.is_active = False

    def update(self) -> None:
        """Subscribe or unsubscribe, to match the dispatcher's state."""
        is_wanted = self._dispatcher.wants_messages
        if is_wanted and not self.is_active:
            self._consumer.consume()
        elif self.is_active and not is_wanted:
            self._consumer.cancel()
        self.is_active = is_wanted

    def _on_message(self, message: kombu.Message) -> None:
        if self._dispatcher.on_message():
            message.ack()
        else:
            # It was already on its way when the worker became busy, unhealthy or draining.
            message.requeue()


class _Queues(bootsteps.StartStopStep):
    """The consumer's main loop. It ends only with the connection."""

    requires = (Connection,)
    last = True

    def __init__(self, consumer: Any, *, dispatchers: Sequence[Dispatcher], **options: Any) -> None:
        self._dispatchers = dispatchers

    def start(self, consumer: Any) -> None:
        subscriptions = [_Subscription(each, consumer.app, consumer.connection) for each in self._dispatchers]
        consumer.subscriptions = subscriptions
        while True:
            for subscription in subscriptions:
                subscription.update()
            # Another thread cannot interrupt the wait, so it is short while a freed slot could resume a subscription.
            is_paused = not all(subscription.is_active for subscription in subscriptions)
            with suppress(TimeoutError):
                consumer.connection.drain_events(timeout=_WAIT_SECONDS_WHILE_PAUSED if is_paused else _WAIT_SECONDS)


class _ReadOnlyPidbox(Pidbox):
    """Celery's mailbox for remote control, without the commands that change a worker or show its configuration."""

    def __init__(self, consumer: Any) -> None:
        super().__init__(consumer)
        allowed = {name: Panel.data[name] for name in _READ_ONLY_COMMANDS} | {"active_queues": _active_queues}
        refusal = {"error": f"A tffarm worker answers only {', '.join(sorted(allowed))}."}
        self.node.handlers = dict.fromkeys(Panel.data, lambda state: refusal) | allowed

    def on_message(self, body: Any, message: Any) -> None:
        super().on_message({field: body.get(field) for field in _COMMAND_FIELDS}, message)


def _active_queues(state: Any) -> list[dict[str, object]]:
    active = [subscription for subscription in state.consumer.subscriptions if subscription.is_active]
    return [{"name": queue.name} for subscription in active for queue in subscription.queues]


class _RemoteControl(bootsteps.StartStopStep):
    requires = (Connection,)

    def include_if(self, consumer: Any) -> bool:
        """Enable this step only for Redis, since no other process can reach a broker in memory."""
        return bool(consumer.conninfo.transport.driver_type == "redis")

    def start(self, consumer: Any) -> None:
        _ReadOnlyPidbox(consumer).start(consumer)


class _Blueprint(bootsteps.Blueprint):
    name = "Consumer"
    default_steps = {Connection, _RemoteControl, _Queues}  # noqa: RUF012


class BuildConsumer(Consumer):
    """Celery's consumer with the steps above. Celery connects it, and reconnects it after an outage."""

    Blueprint = _Blueprint

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Celery would give up after any other error, such as a malformed message or a Redis that is out of memory.
        self.connection_errors = (Exception,)
