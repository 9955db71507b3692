"""Take warnings and the checker's revision out of the cache key, and give each plan its kind's own revision.

Every stored plan is rewritten and gets its new key, so that a finished build stays a hit where its recipe has not
changed. Planning's warnings move from the build to its submissions. This imports nothing of tffarm, which changes.
"""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Json = dict[str, Any]

_LIVE = sa.text("state IN ('queued', 'running', 'succeeded') AND evicted_at IS NULL")
_BUILDS = sa.table(
    "builds",
    *map(sa.column, ("id", "key", "state", "kind", "tensorflow", "cuda", "checker", "created_at", "evicted_at")),
    sa.column("pinned", sa.Boolean),
    *(sa.column(name, sa.JSON(none_as_null=True)) for name in ("plan", "warnings", "failure", "provenance")),
)
_ARTIFACTS = sa.table(
    "artifacts", *map(sa.column, ("build_id", "name", "position", "sha256", "size")), sa.column("link_check", sa.JSON)
)
_SUBMISSIONS = sa.table("submissions", sa.column("build_id"), sa.column("warnings", sa.JSON))


def upgrade() -> None:
    op.add_column("builds", sa.Column("checker", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("submissions", sa.Column("warnings", sa.JSON(none_as_null=True), nullable=True))
    op.drop_index("ix_submissions_build_id", "submissions")
    op.create_index("ix_submissions_build_id_submitter_id", "submissions", ["build_id", "submitter", "id"])
    op.drop_index("ix_builds_live_key", "builds")
    _rewrite_builds(op.get_bind())
    op.create_index(
        "ix_builds_live_key", "builds", ["key", "checker"], unique=True, sqlite_where=_LIVE, postgresql_where=_LIVE
    )


def _rewrite_builds(connection: sa.Connection) -> None:
    # Wheels come last, since their plans quote other builds. Of builds that now share a key, the first one gets it.
    order = (_BUILDS.c.kind == "wheel", _BUILDS.c.state != "succeeded", ~_BUILDS.c.pinned, _BUILDS.c.created_at)
    taken = set()
    for build_id in connection.scalars(sa.select(_BUILDS.c.id).order_by(*order)).all():
        this = _BUILDS.c.id == build_id
        build = connection.execute(sa.select(_BUILDS).where(this)).one()
        plan = _new_plan(connection, build)
        key = _key(plan)
        if build.state in ("queued", "running", "succeeded") and build.evicted_at is None:
            if (key, plan["checker"]) in taken:
                # It differed from the other only in its warnings. It keeps its old key, which nothing asks for.
                key = build.key
            taken.add((key, plan["checker"]))
        connection.execute(sa.update(_BUILDS).where(this).values(plan=plan, key=key, checker=plan["checker"]))
        if build.plan["warnings"]:
            _move_warnings(connection, build, build.plan["warnings"])
        if build.kind == "op" and plan["revision"] == 1:
            _record_bundled(connection, build)


def _new_plan(connection: sa.Connection, build: sa.Row[Any]) -> Json:
    old = build.plan
    job, tensorflow = dict(old["job"]), old["wheel"]
    if build.kind == "from-source":
        job["headers"], tensorflow = tensorflow, None
    elif build.kind == "wheel":
        del job["link_check"]
        is_unfinished = build.state in ("queued", "running")
        job["results"] = [_result(connection, variant) for variant in job["variants"]] if is_unfinished else []
        tensorflow = None
    elif tensorflow["distribution"] == "from-source":
        tensorflow = {name: tensorflow[name] for name in ("distribution", "version", "sha256")}
    return {
        **{name: old[name] for name in ("target", "sources", "cuda", "toolchain")},
        "tensorflow": tensorflow,
        "job": job,
        "revision": _revision(build.kind, old),
        "checker": old["revisions"]["checker"],
        "recheck": None,
    }


def _revision(kind: str, old: Json) -> int:
    """Return the plan's revision. All kinds shared one, which rose from 1 to 2 for changes to only some of them."""
    number: int = old["revisions"]["recipe"]
    # A source build changed only in the PTX that it keeps for a GPU such as sm_90a.
    has_suffixed_gpu = any(not name[-1].isdigit() for name in old["target"]["gpu_architectures"])
    is_unchanged = kind == "libtensorflow" or (kind == "from-source" and not has_suffixed_gpu)
    return 2 if number == 1 and is_unchanged else number


def _key(plan: Json) -> str:
    fields = {name: value for name, value in plan.items() if name not in ("checker", "recheck")}
    fields["job"] = {name: value for name, value in plan["job"].items() if name != "results"}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _result(connection: sa.Connection, variant: Json) -> Json:
    """Describe the build that a variant of a wheel was taken from. No build's row is ever deleted."""
    makers = sa.select(_ARTIFACTS.c.build_id).where(_ARTIFACTS.c.sha256 == variant["files"][variant["load"][0]])
    candidates = sa.select(_BUILDS).where(
        _BUILDS.c.id.in_(makers), _BUILDS.c.tensorflow == variant["tensorflow"], _BUILDS.c.cuda == variant["cuda"]
    )
    for build in connection.execute(candidates.order_by(_BUILDS.c.checker.desc())).all():
        artifacts = _artifacts(connection, build.id)
        is_from_a_wheel = build.plan["target"]["distribution"] != "from-source"
        if is_from_a_wheel and {one.name: one.sha256 for one in artifacts} == variant["files"]:
            return {
                "build_id": build.id,
                "checker": build.checker,
                "tensorflow": build.plan["tensorflow"],
                "artifacts": [
                    {"name": one.name, "sha256": one.sha256, "size": one.size, "link_check": one.link_check}
                    for one in artifacts
                ],
                "warnings": build.warnings,
                "inputs": build.provenance.get("inputs", {}),
            }
    raise LookupError(f"No build made the files of a queued wheel for TensorFlow {variant['tensorflow']}.")


def _artifacts(connection: sa.Connection, build_id: str) -> list[sa.Row[Any]]:
    query = sa.select(_ARTIFACTS).where(_ARTIFACTS.c.build_id == build_id).order_by(_ARTIFACTS.c.position)
    return list(connection.execute(query))


def _record_bundled(connection: sa.Connection, build: sa.Row[Any]) -> None:
    """Add an op's bundled libraries to its inputs, as later builds do. A re-check tells them from its ops by that."""
    built = {f"{library['name']}.so" for library in build.plan["job"]["libraries"]}
    bundled = {f"bundled/{one.name}": one.sha256 for one in _artifacts(connection, build.id) if one.name not in built}
    if bundled:
        provenance = build.provenance | {"inputs": build.provenance["inputs"] | bundled}
        connection.execute(sa.update(_BUILDS).where(_BUILDS.c.id == build.id).values(provenance=provenance))


def _move_warnings(connection: sa.Connection, build: sa.Row[Any], planned: list[Json]) -> None:
    """Give planning's warnings to each submission of the build, and take them out of the build and its reports."""

    def without(findings: list[Json]) -> list[Json]:
        return [finding for finding in findings if finding not in planned]

    def cleaned(report: Json) -> Json:
        findings = without(report["findings"])
        is_clean = report["verdict"] == "warn" and all(finding["severity"] != "warning" for finding in findings)
        return report | {"findings": findings, "verdict": "pass" if is_clean else report["verdict"]}

    failure = build.failure
    if failure:
        report = failure.get("link_check")
        failure = failure | {"findings": without(failure["findings"]), "link_check": report and cleaned(report)}
    this = _BUILDS.c.id == build.id
    connection.execute(sa.update(_BUILDS).where(this).values(warnings=without(build.warnings), failure=failure))
    connection.execute(sa.update(_SUBMISSIONS).where(_SUBMISSIONS.c.build_id == build.id).values(warnings=planned))
    for artifact in _artifacts(connection, build.id):
        that = (_ARTIFACTS.c.build_id == build.id, _ARTIFACTS.c.name == artifact.name)
        connection.execute(sa.update(_ARTIFACTS).where(*that).values(link_check=cleaned(artifact.link_check)))
