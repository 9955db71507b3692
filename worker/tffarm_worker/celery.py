"""The app that `celery -A tffarm_worker inspect active` loads. It reaches the broker at TFFARM_BROKER_URL."""

from tffarm.settings import read_settings
from tffarm_worker.service.consumer import consumer_app

app = consumer_app(read_settings().broker_url)
