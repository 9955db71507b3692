"""The wheels that a farm has packed. Each is a build of kind `wheel`."""

from sqlalchemy import select

from tffarm.farm.db.database import Database
from tffarm.farm.db.models import BuildRow
from tffarm.model.plan import Plan
from tffarm.model.wheels.job import PackedWheel, VersionTakenError, WheelJob
from tffarm.platforms import Platform
from tffarm.results import State

_PROJECT = BuildRow.plan["job"]["name"].as_string()


def projects(database: Database) -> list[str]:
    """Return the names of the projects that have a wheel in the store."""
    stored = (BuildRow.kind == "wheel", BuildRow.state == State.SUCCEEDED, BuildRow.evicted_at.is_(None))
    with database() as session:
        return sorted(set(session.scalars(select(_PROJECT).where(*stored))))


def wheels_of(database: Database, project: str) -> list[PackedWheel]:
    """Return a project's wheels, oldest first. Unfinished and evicted ones count, since their versions are taken."""
    query = (
        select(BuildRow, BuildRow.plan)
        .where(BuildRow.kind == "wheel", BuildRow.state.not_in([State.FAILED, State.CANCELLED]), project == _PROJECT)
        .order_by(BuildRow.created_at, BuildRow.id)
    )
    with database() as session:
        return [
            PackedWheel(
                build_id=row.id,
                platform=Platform(row.platform),
                job=WheelJob.model_validate(plan["job"]),
                sha256=row.artifacts[0].sha256 if row.artifacts and not row.evicted_at else None,
            )
            for row, plan in session.execute(query)
        ]


def stored_wheels(database: Database, project: str) -> dict[str, PackedWheel]:
    """Return the wheels that can be downloaded, by file name.

    Of two with one name the older is served, so that a hash in a lock file stays right.
    """
    return {wheel.job.filename: wheel for wheel in reversed(wheels_of(database, project)) if wheel.sha256}


def version_to_take(database: Database, plan: Plan) -> str | None:
    """Return what the first build of a wheel's version stores in a unique column, so that only one can be the first.

    Return None for other kinds, and for a wheel that is packed or checked again, after an eviction or an upgrade.
    """
    job, platform = plan.job, plan.target.platform
    if not isinstance(job, WheelJob):
        return None
    earlier = [
        wheel.job
        for wheel in wheels_of(database, job.name)
        if wheel.platform == platform and wheel.job.release == job.release
    ]
    if any(other.contents != job.contents for other in earlier):
        raise VersionTakenError(job.name, job.version)
    return None if earlier else f"{job.release} {platform}"
