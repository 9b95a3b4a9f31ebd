"""A browser adds its user's cookies to a form that any site posts."""

import httpx
import pytest
from support.apps.front_desk_app import desk, who

from triga.testing import TestApp

BLOG = "http://blog.corp.example"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, "waiting"),
        ({"Sec-Fetch-Site": "same-site", "Origin": BLOG}, "waiting"),
        ({"Origin": BLOG}, "waiting"),
        ({"Origin": "null"}, "waiting"),
        ({"Origin": "http://127.0.0.1:1"}, "waiting"),
        ({"Origin": BLOG, "Authorization": "Basic YTpi"}, "waiting"),
        ({"Origin": BLOG, "Host": "blog.corp.example"}, "cancelled"),
        ({"Sec-Fetch-Site": "same-origin", "Origin": BLOG}, "cancelled"),
        ({"Sec-Fetch-Site": "cross-site", "Authorization": "Bearer ann"}, "cancelled"),
        ({}, "cancelled"),
    ],
)
def test_another_sites_page_cannot_act_by_a_cookie(service, headers, status):
    run = service.acting_as("ann").run("ask Which?")
    headers = {"Cookie": "user=ann"} | headers
    answer = httpx.post(f"{service.url}/v1/runs/{run.id}/cancel", headers=headers, trust_env=False)
    assert (run.wait().status, answer.status_code) == (status, 403 if status == "waiting" else 200)


def test_another_sites_page_may_link_to_a_run_but_not_cancel_it_by_an_image(service):
    url = f"{service.url}/v1/runs/{service.acting_as('ann').run('Hello').id}/events"
    with httpx.Client(headers={"Cookie": "user=ann", "Referer": f"{BLOG}/post"}, trust_env=False) as web:
        assert web.get(url).status_code == 200
        assert web.get(url, params={"cancel_on_disconnect": True}).status_code == 403


def test_a_page_of_ones_own_on_another_origin_can_be_allowed(monkeypatch):
    monkeypatch.setenv("TRIGA_ALLOWED_ORIGINS", f"https://other.example, {BLOG}/")
    with TestApp(desk(auth=who)) as service, httpx.Client(cookies={"user": "ann"}, trust_env=False) as web:
        for origin, status in ((BLOG, 202), (f"{BLOG}.evil.example", 403)):
            headers = {"Origin": origin, "Sec-Fetch-Site": "same-site"}
            assert (
                web.post(f"{service.url}/v1/runs", json={"goal": "Hi"}, headers=headers).status_code == status
            )
