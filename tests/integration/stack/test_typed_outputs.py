"""What a user's type converts, it converts once."""

from datetime import date
from uuid import UUID, uuid4

from pydantic import BaseModel, Field, SecretStr, field_serializer
from support.output_types import Rate

from triga import Agent, App, Team, call, tool
from triga.testing import ScriptedModel, TestApp


class Offer(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    rate: Rate
    day: date
    code: SecretStr

    @field_serializer("day")
    def as_written_here(self, day):
        return day.strftime("%d.%m.%Y")


WRITTEN = {"rate": {"percent": 25}, "day": "2026-03-04", "code": "abc"}


def test_outputs_and_arguments_are_converted_once():
    shares = []

    @tool
    def apply(rate: Rate) -> None:
        shares.append(rate.share)

    lone = Agent("lone", tools=[apply], output=list[Offer])
    team = Team("team", [Agent("helper")], output=Offer)
    model = ScriptedModel(
        lone=[call("apply", rate={"percent": 25}), {"value": [WRITTEN]}],
        helper="Done",
        inspector={"answer": WRITTEN},
    )
    plan = {"tasks": [{"id": "t", "agent": "helper", "instruction": "Go"}]}
    with TestApp(App(lone, team, interceptors=[lambda call: None]), model=model) as client:
        runs = client.run("Go", entry="lone"), client.run("Go", entry="team", plan=plan)
    offers = runs[0].output[0], runs[1].output
    for offer, stored in zip(
        offers, [runs[0].to_dict()["output"][0], runs[1].to_dict()["output"]], strict=True
    ):
        assert offer == Offer(**WRITTEN, id=stored["id"])
        assert (stored["rate"]["share"], stored["day"]) == (0.25, "04.03.2026")
    assert shares == [0.25]
