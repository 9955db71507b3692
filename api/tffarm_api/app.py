"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from tffarm.farm.catalog import FarmCatalog
from tffarm.farm.instance import Farm
from tffarm_api import pages, problems
from tffarm_api.guards import RequestGuard
from tffarm_api.polls import Poller
from tffarm_api.routes import (
    artifacts,
    bazel_cache,
    builds,
    checks,
    health,
    limits,
    public_builds,
    storage,
    targets,
    tensorflows,
    tokens,
    wheels,
)


def create_app(farm: Farm, *, is_embedded: bool = False) -> FastAPI:
    app = FastAPIOffline(
        title="tffarm",
        summary="TensorFlow custom ops and libtensorflow, proven to link and load",
        version=version("tffarm"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        responses=problems.RESPONSES,
    )
    app.state.farm = farm
    app.state.is_embedded = is_embedded
    app.state.catalog = FarmCatalog(farm.settings, farm.database, farm.blobs)
    app.state.poller = Poller(farm.database)
    problems.install(app)
    app.add_middleware(RequestGuard, settings=farm.settings)
    for routes in (
        builds,
        limits,
        artifacts,
        checks,
        targets,
        public_builds,
        tensorflows,
        wheels,
        bazel_cache,
        storage,
        tokens,
        health,
    ):
        app.include_router(routes.router)
    pages.install(app)
    return app
