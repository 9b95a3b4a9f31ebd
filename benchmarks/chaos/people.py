"""Those who use the service during the chaos: callers who submit goals, and an operator who decides."""

import asyncio
import contextlib
from pathlib import Path
from typing import Any

import httpx
from goals import Goal
from target import ask


async def submit(api: httpx.AsyncClient, goal: Goal) -> str:
    """Tries until it is accepted, under one Idempotency-Key. Returns the run's ID."""
    while True:
        with contextlib.suppress(httpx.TransportError):
            request = {"goal": goal.text, "entry": goal.entry}
            response = await api.post("/v1/runs", json=request, headers={"Idempotency-Key": goal.name})
            if response.status_code != 503:
                return response.raise_for_status().json()["id"]
        await asyncio.sleep(0.5)


async def operate(api: httpx.AsyncClient, folder: Path) -> None:
    """Answers each decision truthfully, from what the target says."""
    while True:
        with contextlib.suppress(httpx.HTTPError):
            for decision in (await api.get("/v1/decisions")).raise_for_status().json()["items"]:
                answer = await asyncio.to_thread(_decide, decision, folder)
                await api.post(f"/v1/decisions/{decision['id']}", json=answer)
        await asyncio.sleep(0.5)


def _decide(decision: dict[str, Any], folder: Path) -> dict[str, Any]:
    if decision["kind"] not in ("unknown_outcome", "approval"):
        # No goal has cause for another kind, such as `version`, so the checker counts it.
        ask(folder, effect="note", event="decision", kind=decision["kind"], run=decision["run_id"])
        return {"answer": "fail"}
    receipt = ask(folder, effect="lookup", name=decision["args"]["name"], by="operator")
    if decision["kind"] == "approval":
        return {"answer": "deny" if receipt else "approve"}
    return {"answer": "happened", "value": receipt} if receipt else {"answer": "retry"}
