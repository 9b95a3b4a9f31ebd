"""Loads and checks the app that a command names."""

from ..control_plane.shipping.loading import load_blueprint
from ..control_plane.versions.blueprint import Blueprint
from ..runtime.models.chain import as_chain
from .render.terminal import log_scripted_model, reserve_stdout


def load_app(address: str, model: str | None) -> Blueprint:
    reserve_stdout()  # before the app can print
    override = as_chain(model)  # first, so that a bad --model is refused before the app's code runs
    blueprint = load_blueprint(address)
    blueprint.override = override
    return blueprint


def check_models(blueprint: Blueprint) -> None:
    blueprint.check_models()
    if any(model.name == "scripted" for model in blueprint.models()):
        log_scripted_model()
