"""Connecting to a farm: the one at TFFARM_URL, or else the embedded one."""

import os
from contextlib import AbstractContextManager

from tffarm.client.embedded import embedded_farm
from tffarm.client.http import Client


def connect() -> AbstractContextManager[Client]:
    url = os.environ.get("TFFARM_URL")
    return Client(url, os.environ.get("TFFARM_TOKEN")) if url else embedded_farm()
