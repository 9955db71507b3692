"""Builds that exist only in the database: queued, claimed and finished with no compiler."""

from datetime import timedelta
from uuid import uuid4

from tffarm.farm.db import attempts, records, submissions
from tffarm.farm.db.attempts import Report, StoredArtifact
from tffarm.farm.planning.warm import WarmJob
from tffarm.linkcheck.report import LinkCheck
from tffarm.model.plan import Plan, queue_name
from tffarm.results import Provenance, Target
from tffarm.targets.origins import Origin

QUEUES = [queue_name("linux-x86_64")]
HOUR = timedelta(hours=1)


def new_plan(sources=None, archive=None):
    return Plan(
        target=Target(tensorflow="2.19.1", distribution="tensorflow", cuda=None, platform="linux-x86_64"),
        tensorflow=Origin(distribution="from-source", version="2.19.1", sha256=archive) if archive else None,
        sources=sources,
        cuda=None,
        toolchain={},
        job=WarmJob(nonce=uuid4().hex),
    )


def report(log=""):
    return Report(log=log, steps=[], warnings=[], provenance=Provenance())


def queue(farm, submitter="ada", plan=None):
    return submissions.submit(farm.database, plan or new_plan(), submitter).build_id


def claim(farm, lease=HOUR, worker="worker"):
    return attempts.claim_next(farm.database, QUEUES, worker, lease)


def artifact(farm, content, name="op.so"):
    check = LinkCheck(
        path=name, verdict="pass", target={"platform": "linux-x86_64"}, format="ELF", architecture="x86_64"
    )
    return StoredArtifact(name, farm.blobs.put([content]), check)


def finished(farm, content, plan=None):
    """Return the id of a build that has made `op.so` with this content."""
    build_id = queue(farm, plan=plan)
    assert claim(farm).succeed(report(), [artifact(farm, content)])
    return build_id


def build_of(farm, build_id):
    return records.get_build(farm.database, build_id)


def log_of(farm, build_id):
    return records.read_log(farm.database, build_id).text
