"""Pulling an image through the engine, with reports of progress, in a way that can be stopped at any moment."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from threading import Thread
from typing import Any

import docker
from docker.errors import APIError
from docker.types import CancellableStream

from tffarm.disk.tools import Progress
from tffarm.errors import UnavailableError

_POLL_SECONDS = 0.2
_SECONDS_BETWEEN_REPORTS = 5


class PullRefusedError(Exception):
    """The download never began: the registry cannot be reached, refuses, or lacks the image."""


def pull_image(reference: str, progress: Progress, check: Callable[[], None]) -> None:
    """Pull an image, or raise UnavailableError if its download breaks off. The pull ends when `check` raises."""
    pull, outcome = _Pull(reference), Future[None]()

    def run() -> None:
        try:
            pull.run()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    progress(f"Pulling {reference}")
    Thread(target=run, name="pull", daemon=True).start()
    reported, reported_at = pull.state, time.monotonic()
    with closing(pull):
        while not wait([outcome], _POLL_SECONDS).done:
            check()
            # A pull that stands still says nothing, so that the limit on a build's silence ends it.
            if pull.state != reported and time.monotonic() - reported_at >= _SECONDS_BETWEEN_REPORTS:
                reported, reported_at = pull.state, time.monotonic()
                progress(f"Pulling {reference}: {reported}")
    outcome.result()


class _Pull:
    """One request to the engine, on a connection of its own. The engine stops pulling when that is closed."""

    def __init__(self, reference: str) -> None:
        self._reference = reference
        self._stream: Any = None
        self._is_closed = False
        self._downloaded: dict[str, int] = {}
        self._unpacked: dict[str, int] = {}
        self._finished: dict[str, bool] = {}
        self.state = ""

    def run(self) -> None:
        responses: list[Any] = []
        try:
            with closing(docker.from_env()) as client:
                # The SDK's own stream of a pull cannot be closed while it waits.
                client.api.hooks["response"].append(lambda response, **_: responses.append(response))
                events = client.api.pull(self._reference, stream=True, decode=True)
                self._stream = CancellableStream(events, responses[-1])
                for event in events:
                    if self._is_closed:
                        return
                    self._note(event)
        except APIError as error:
            raise PullRefusedError(error.explanation) from error
        except PullRefusedError:
            raise
        except Exception as error:
            raise UnavailableError(f"Docker failed to pull {self._reference}: {error}.") from error
        finally:
            for response in responses:
                response.close()

    def _note(self, event: dict[str, Any]) -> None:
        if "error" in event:
            raise RuntimeError(event["error"]) if self._finished else PullRefusedError(event["error"])
        if "progressDetail" not in event:
            return
        layer, status, current = event["id"], event["status"], event["progressDetail"].get("current", 0)
        self._finished[layer] = status in ("Pull complete", "Already exists")
        if status in ("Downloading", "Extracting"):
            (self._downloaded if status == "Downloading" else self._unpacked)[layer] = current
        self.state = (
            f"{sum(self._downloaded.values()) / 1e6:,.0f} MB downloaded, {sum(self._unpacked.values()) / 1e6:,.0f} MB "
            f"unpacked, {sum(self._finished.values())} of {len(self._finished)} layers done"
        )

    def close(self) -> None:
        self._is_closed = True
        if self._stream:
            # The pull may have ended at this moment, and with it the connection.
            with suppress(OSError, AttributeError):
                self._stream.close()
