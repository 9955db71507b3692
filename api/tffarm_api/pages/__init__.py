"""Web pages, rendered on the server. They work without JavaScript, and one script enhances them."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from tffarm_api.pages import authentication, builds, forms, status, targets


def install(app: FastAPI) -> None:
    for module in (builds, forms, targets, status, authentication):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[(__name__, "static")]))
