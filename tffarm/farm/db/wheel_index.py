"""The wheels that a farm has packed. Each is a build of kind `wheel`."""

from dataclasses import dataclass

from packaging.utils import canonicalize_version
from packaging.version import Version
from sqlalchemy import select

from tffarm.errors import ConflictError
from tffarm.farm.db.database import Database
from tffarm.farm.db.models import BuildRow
from tffarm.model.plan import Plan
from tffarm.model.wheels.job import WheelJob
from tffarm.results import State

_PROJECT = BuildRow.plan["job"]["name"].as_string()


class VersionTakenError(ConflictError):
    """Another wheel of that name, version and platform holds other libraries."""

    def __init__(self, name: str, version: str) -> None:
        super().__init__(
            f"{name} {version} already exists with other contents, and a wheel is never replaced. "
            "Choose another version, or name none to get the next."
        )


@dataclass(frozen=True, kw_only=True)
class PackedWheel:
    build_id: str
    platform: str
    job: WheelJob
    sha256: str | None
    """None until it is packed, and again once it is evicted."""


def projects(database: Database) -> list[str]:
    stored = (BuildRow.kind == "wheel", BuildRow.state == State.SUCCEEDED, BuildRow.evicted_at.is_(None))
    with database() as session:
        return sorted(set(session.scalars(select(_PROJECT).where(*stored))))


def wheels_of(database: Database, project: str) -> list[PackedWheel]:
    """Oldest first, with those under way and those evicted, since their versions are taken too."""
    query = (
        select(BuildRow, BuildRow.plan)
        .where(BuildRow.kind == "wheel", BuildRow.state.not_in([State.FAILED, State.CANCELLED]), project == _PROJECT)
        .order_by(BuildRow.created_at, BuildRow.id)
    )
    with database() as session:
        return [
            PackedWheel(
                build_id=row.id,
                platform=row.platform,
                job=WheelJob.model_validate(plan["job"]),
                sha256=row.artifacts[0].sha256 if row.artifacts and not row.evicted_at else None,
            )
            for row, plan in session.execute(query)
        ]


def stored_wheels(database: Database, project: str) -> dict[str, PackedWheel]:
    """By file name. Of two with one name the older stands, so that a hash in a lock file stays right."""
    return {wheel.job.filename: wheel for wheel in reversed(wheels_of(database, project)) if wheel.sha256}


def version_to_take(database: Database, plan: Plan) -> str | None:
    """What the first build of a wheel's version stores in a unique column, so that only one can be the first.

    None for other kinds, and for a wheel that is packed again, after an eviction or an upgrade.
    """
    job, platform = plan.job, plan.target.platform
    if not isinstance(job, WheelJob):
        return None
    earlier = [
        wheel.job
        for wheel in wheels_of(database, job.name)
        if wheel.platform == platform and Version(wheel.job.version) == Version(job.version)
    ]
    if not all(map(job.has_contents_of, earlier)):
        raise VersionTakenError(job.name, job.version)
    return None if earlier else f"{job.name} {canonicalize_version(job.version)} {platform}"
