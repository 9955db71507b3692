"""Prometheus metrics. All but the count of requests are read from the database, so workers need no port."""

from collections.abc import Iterator
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tffarm.farm.db.statistics import FarmStatistics, build_durations, farm_statistics
from tffarm.farm.instance import Farm

_DURATION_BUCKETS = (1, 2.5, 5, 10, 30, 60, 300, 1800, 7200, 43_200)

SUBMISSIONS = Counter("tffarm_submissions", "Build requests that this process accepted", ["cached"], registry=None)
for _cached in ("true", "false"):
    SUBMISSIONS.labels(_cached)


def render_metrics(farm: Farm) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(SUBMISSIONS)
    registry.register(_FarmCollector(farm))
    return generate_latest(registry)


class _FarmCollector(Collector):
    def __init__(self, farm: Farm) -> None:
        self._farm = farm

    def collect(self) -> Iterator[Metric]:
        statistics = farm_statistics(self._farm.database)
        yield from _queues(statistics)
        yield from self._ended_builds()
        yield GaugeMetricFamily("tffarm_workers", "Live workers", len(statistics.workers))
        yield GaugeMetricFamily("tffarm_storage_bytes", "Stored sources and artifacts", statistics.stored_bytes)
        limit, rate = self._farm.settings.max_storage_size, statistics.hit_rate
        if limit is not None:
            yield GaugeMetricFamily("tffarm_storage_limit_bytes", "TFFARM_MAX_STORAGE_SIZE", limit)
        if rate is not None:
            yield GaugeMetricFamily("tffarm_cache_hit_ratio", "The last day's requests that started no work", rate)

    def _ended_builds(self) -> Iterator[Metric]:
        labels = ["kind", "state"]
        ended = CounterMetricFamily("tffarm_builds", "Builds that have ended", labels=labels)
        times = HistogramMetricFamily("tffarm_build_duration_seconds", "From claim to result", labels=labels)
        for group in build_durations(self._farm.database, _DURATION_BUCKETS):
            ended.add_metric([group.kind, group.state], group.count)
            buckets = [(str(float(bound)), count) for bound, count in zip(_DURATION_BUCKETS, group.within, strict=True)]
            times.add_metric([group.kind, group.state], [*buckets, ("+Inf", group.timed)], group.seconds)
        yield from (ended, times)


def _queues(statistics: FarmStatistics) -> Iterator[Metric]:
    queued = GaugeMetricFamily("tffarm_queued_builds", "Builds that wait for a worker", labels=["queue"])
    running = GaugeMetricFamily("tffarm_running_builds", "Builds that a worker holds", labels=["queue"])
    workers = GaugeMetricFamily("tffarm_queue_workers", "Live workers that serve the queue", labels=["queue"])
    wait = GaugeMetricFamily("tffarm_queue_wait_seconds", "The age of the oldest queued build", labels=["queue"])
    now = datetime.now(UTC)
    for queue in statistics.queues:
        queued.add_metric([queue.name], queue.queued)
        running.add_metric([queue.name], queue.running)
        workers.add_metric([queue.name], queue.workers)
        wait.add_metric([queue.name], (now - (queue.waiting_since or now)).total_seconds())
    yield from (queued, running, workers, wait)
