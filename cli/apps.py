"""The app that a command was given."""

from ..control_plane.shipping.loading import load_blueprint
from ..control_plane.versions.blueprint import Blueprint
from ..runtime.models.chain import as_chain
from .terminal import claim_stdout, say_model_is_scripted


def load_app(address: str, model: str | None) -> Blueprint:
    claim_stdout()  # before the app can print
    override = as_chain(model)
    blueprint = load_blueprint(address)
    blueprint.override = override
    return blueprint


def check_models(blueprint: Blueprint) -> None:
    blueprint.check_models()
    if any(model.name == "scripted" for model in blueprint.models()):
        say_model_is_scripted()
