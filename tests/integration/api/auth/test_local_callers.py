"""Who is answered on this machine. The model is scripted."""

import httpx
import pytest

from triga import Agent, App, Client, Identity
from triga.testing import ScriptedModel, TestApp


@pytest.mark.parametrize("auth", [None, lambda request: Identity(user="local", tenant="local")])
def test_a_stack_for_ones_own_goals_answers_only_its_owner(tmp_path, auth):
    app = App(Agent("desk"), model=ScriptedModel("Noted."), auth=auth)
    with app.start(data=tmp_path, inline=True) as client:
        run = client.run("Private")
        for method, path in (("GET", "runs"), ("POST", "keys"), ("POST", "runs")):
            assert httpx.request(method, f"{client.url}/v1/{path}", trust_env=False).status_code == 401
        with Client(client.url, token=client.admin.create_key("local", tenant="local").token) as by_key:
            assert by_key.get(run.id).output == "Noted."


def test_a_service_with_no_auth_answers_no_proxy_and_makes_no_key_for_a_stranger():
    with TestApp(App(Agent("desk")), model=ScriptedModel("Noted.")) as service:
        with httpx.Client(base_url=f"{service.url}/v1", trust_env=False) as web:
            assert web.get("runs").status_code == 200
            for name in ("Forwarded", "X-Real-IP", "X-Forwarded-For", "X-Forwarded-Host", "Via"):
                assert web.get("runs", headers={name: "127.0.0.1"}).json()["code"] == "foreign_host"
            assert web.post("keys", json={"user": "eve"}).status_code == 403
        assert service.admin.api_keys() == []
