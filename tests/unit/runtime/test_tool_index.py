"""How tools are ranked for a query."""

import subprocess
import sys

import pytest

from triga.runtime.schema.messages import ToolSpec
from triga.runtime.tool_index import ToolIndex

NESTED = {"properties": {"to": {"anyOf": [{"properties": {"postCode": {"description": "Of the courier"}}}]}}}
TOOLS = [
    ToolSpec("listHTTPProxies", "", {}),
    ToolSpec("cancel_booking", "", {}),
    ToolSpec("address.verify", "", {}),
    ToolSpec("sync", "Copies from GitHub.", {}),
    ToolSpec("dispatch", "", NESTED),
    ToolSpec("paint", "", {"properties": {"description": {"enum": ["crimson", "teal"]}, "any": True}}),
    ToolSpec("t1", "查询城市的天气预报", {}),
    ToolSpec("t2", "Réserver un hôtel", {}),
    ToolSpec("t3", "Отправить письмо", {}),
    ToolSpec("t4", "주문을 취소합니다", {}),
    ToolSpec("FetchInvoice", "Gives one document, with its lines, sums, taxes, dates and payer.", {}),
    ToolSpec("FetchInvoiceCopy", "Fetch an invoice again: fetch the invoice as a copy of the invoice.", {}),
    ToolSpec("it", "", {}),
]


@pytest.fixture(scope="module")
def index():
    return ToolIndex(TOOLS)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("http proxy", "listHTTPProxies"),
        ("cancelled books", "cancel_booking"),
        ("verifies addresses", "address.verify"),
        ("github", "sync"),
        ("post code", "dispatch"),
        ("couriers", "dispatch"),
        ("teal", "paint"),
        ("北京明天天气怎么样", "t1"),
        ("HOTEL", "t2"),
        ("отправить", "t3"),
        ("주문 취소", "t4"),
        ("get the invoices", "FetchInvoice"),
        ("fetchinvoice", "FetchInvoice"),
        ("Use cancel_booking, not the invoice copy.", "cancel_booking"),
        ("it", "it"),
        ("teal " + "invoice" * 100_000, "paint"),
    ],
    ids=lambda value: value[:30],
)
def test_the_best_match_comes_first(index, query, best):
    assert index.search(query)[0] == best


@pytest.mark.parametrize("query", ["", " ", "?!", "what is it for", "zebra", "\ud800"], ids=ascii)
def test_a_query_that_shares_no_word_finds_nothing(index, query):
    assert index.search(query) == []


def test_tools_with_no_word_to_index_are_found_by_name():
    index = ToolIndex([ToolSpec("_", "", {}), ToolSpec("do", "", {})])
    assert (index.search("do"), index.search("zebra")) == (["do"], [])


def test_defining_an_app_does_not_import_the_library():
    script = (
        "import sys; from triga import Agent, App\n"
        "app = App(Agent('desk', tools=[Agent('helper')], tool_search=True))\n"
        "print(list(app._blueprint.agents['desk'].tools), 'bm25s' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.strip() == "['helper', 'find_tools'] False"
