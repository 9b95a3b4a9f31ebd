"""The tools of a small shop, as plain functions, so that Triga and a peer can be given the same ones.

A wrong argument is answered in words, since each runtime would word an exception in its own way.
"""

import ast
import operator
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def get_order(order_id: int) -> str:
    """Look up an order by its number. Gives its customer, product, quantity and total."""
    rows = _query("SELECT customer, product, quantity, total FROM orders WHERE id = ?", order_id)
    return _describe(rows[0]) if rows else f"There is no order {order_id}."


def get_product(name: str) -> str:
    """Look up a product by its name. Gives its price, how many are in stock, and its supplier."""
    singular = name.strip().lower().replace("_", " ").removesuffix("s")
    rows = _query("SELECT * FROM products WHERE name = ?", singular)
    return _describe(rows[0]) if rows else f"There is no product {name!r}. There are: {_names('products')}."


def get_customer(name: str) -> str:
    """Look up a customer by their full name. Gives the city that they live in."""
    rows = _query("SELECT * FROM customers WHERE name = ? COLLATE NOCASE", name.strip())
    return _describe(rows[0]) if rows else f"There is no customer {name!r}. Give a customer's full name."


def list_files() -> str:
    """List the names of the shop's text files."""
    return ", ".join(sorted(path.name for path in (_HERE / "files").iterdir()))


def read_file(name: str) -> str:
    """Read one of the shop's text files, by its file name."""
    path = _HERE / "files" / f"{Path(name.strip().lower()).stem}.txt"
    return path.read_text() if path.is_file() else f"There is no file {name!r}. There are: {list_files()}."


def calculate(expression: str) -> str:
    """Work out an expression of numbers and + - * /, such as (2 + 3) * 4."""
    try:
        return f"{_evaluate(ast.parse(expression.strip(), mode='eval').body):.12g}"
    except (SyntaxError, ValueError, ArithmeticError):
        return f"{expression!r} cannot be worked out. Use only numbers, brackets and + - * /."


INSTRUCTIONS = "You answer questions for the staff of a shop. Use your tools to find the facts."
"""Those of an agent that has every tool."""
SPECIALISTS = {
    "clerk": (
        "You look up orders, products and customers in the shop's database.",
        [get_order, get_product, get_customer],
    ),
    "librarian": ("You read the shop's text files, such as policies and notes.", [list_files, read_file]),
    "calculator": ("You do arithmetic with your tool.", [calculate]),
}
"""The instructions and the tools of each agent of a team."""
TOOLS = [function for _, functions in SPECIALISTS.values() for function in functions]
MAX_TOKENS = 512
"""The cap on a reply. At temperature 0, a small model that begins to repeat itself never stops."""


def _query(sql: str, *values: Any) -> list[sqlite3.Row]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        database.executescript((_HERE / "shop.sql").read_text())
        return database.execute(sql, values).fetchall()


def _describe(row: sqlite3.Row) -> str:
    return ", ".join(f"{column}: {value}" for column, value in dict(row).items())


def _names(table: str) -> str:
    return ", ".join(row["name"] for row in _query(f"SELECT name FROM {table}"))


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
    raise ValueError("not arithmetic")
