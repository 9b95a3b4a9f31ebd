"""Two tables of 500 rows, and goals that need them counted or joined. A seed makes the rows."""

import random

from shop_goals import Goal
from typing_extensions import TypedDict  # pydantic reads no other before Python 3.12


class Member(TypedDict):
    id: int
    city: str


class Invoice(TypedDict):
    member_id: int
    amount: int
    paid: bool


_CITIES = ["Tartu", "Coimbra", "Aarhus", "Ghent", "Graz"]
_random = random.Random(1)
_MEMBERS = [Member(id=id, city=_random.choice(_CITIES)) for id in range(1, 501)]
_INVOICES = [
    Invoice(member_id=_random.randint(1, 500), amount=_random.randint(5, 900), paid=_random.random() < 0.7)
    for _ in range(500)
]


def list_members() -> list[Member]:
    """List all the members of the shop's club, with their cities."""
    return _MEMBERS


def list_invoices() -> list[Invoice]:
    """List all the invoices that members were sent."""
    return _INVOICES


TABLE_TOOLS = [list_members, list_invoices]


def _invoices_in(city: str) -> list[Invoice]:
    return [each for each in _INVOICES if _MEMBERS[each["member_id"] - 1]["city"] == city]


_ONE, _BOTH = ["list_invoices"], ["list_members", "list_invoices"]
TABLE_GOALS = [
    Goal("unpaid", "How many invoices are not paid?", [sum(not each["paid"] for each in _INVOICES)], _ONE),
    Goal(
        "sum", "What is the total amount of all invoices?", [sum(each["amount"] for each in _INVOICES)], _ONE
    ),
    Goal(
        "locals",
        "How many members live in Ghent?",
        [sum(each["city"] == "Ghent" for each in _MEMBERS)],
        ["list_members"],
    ),
    Goal("sent", "How many invoices were sent to members in Tartu?", [len(_invoices_in("Tartu"))], _BOTH),
    Goal(
        "owed",
        "What is the total amount of the unpaid invoices of members in Graz?",
        [sum(each["amount"] for each in _invoices_in("Graz") if not each["paid"])],
        _BOTH,
    ),
]
