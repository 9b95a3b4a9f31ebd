"""Twenty goals for the shop, and the check of their answers.

They are written in pairs of like difficulty. A seeded coin gives one of each pair to the goals that prompts
may be tuned on, and the other to those that are reported. To change a pair or the seed spoils that split.
"""

import random
import re
from dataclasses import dataclass

_OTHER_NUMBERS = 2
"""How many numbers an answer may hold beyond the goal's and the right ones. It is enough to show a sum."""
_RIVALS = [
    {"tartu", "coimbra", "aarhus", "ghent", "graz"},
    {"brightwell", "norrvik", "okabe", "veltra", "castellan", "halloran"},
    {"voss", "dudek", "rao", "ekdahl", "quiroga", "amadi", "solheim", "kovac"},
    {"swiftbox", "parcelo", "kestrel", "rollway", "dashline"},
]
"""Names of one kind. An answer that gives two of a kind has not chosen."""


@dataclass(frozen=True)
class Goal:
    name: str
    text: str
    expected: list[float | str]
    calls: list[str]
    """A shortest way to the answer, as each tool's name and its argument. No model is shown it."""

    def is_met_by(self, answer: str) -> bool:
        numbers, words = _numbers(answer), set(re.findall(r"[a-z]+", answer.lower()))
        names = {value.lower() for value in self.expected if isinstance(value, str)}
        amounts = {value for value in self.expected if not isinstance(value, str)}
        rivals = {name for kind in _RIVALS if kind & names for name in kind - names}
        others = numbers - amounts - _numbers(self.text)
        return names <= words and amounts <= numbers and not rivals & words and len(others) <= _OTHER_NUMBERS


def _numbers(text: str) -> set[float]:
    without_bullets = re.sub(r"(?m)^\s*\d[.)] ", "", text)
    found = re.findall(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?", without_bullets)
    return {round(float(number.replace(",", "")), 2) for number in found}


_PAIRS = [
    # One agent can meet these.
    (
        Goal("stock", "How many desk lamps do we have in stock?", [137], ["get_product desk lamp"]),
        Goal("total", "What is the total of order 1047?", [652.95], ["get_order 1047"]),
    ),
    (
        Goal("gate", "What is the gate code? It is in warehouse.txt.", [58317], ["read_file warehouse.txt"]),
        Goal("alarm", "Look in office.txt and tell me the alarm code.", [70462], ["read_file office.txt"]),
    ),
    (
        Goal("product", "What is 4817 times 263?", [1266871], ["calculate 4817 * 263"]),
        Goal(
            "share",
            "Split 89,319.35 euros evenly among 23 shops. What does each get?",
            [3883.45],
            ["calculate 89319.35 / 23"],
        ),
    ),
    (
        Goal(
            "returns",
            "Under our returns policy, how many days do customers have to return an item?",
            [38],
            ["list_files", "read_file returns.txt"],
        ),
        Goal(
            "warranty",
            "For how many months does our warranty policy cover furniture?",
            [54],
            ["list_files", "read_file warranty.txt"],
        ),
    ),
    (
        Goal(
            "city",
            "Which city does the customer who placed order 1044 live in?",
            ["Coimbra"],
            ["get_order 1044", "get_customer Tom Becker"],
        ),
        Goal(
            "supplier",
            "Who is the supplier of the product in order 1041?",
            ["Norrvik"],
            ["get_order 1041", "get_product kettle"],
        ),
    ),
    # These need the tools of two.
    (
        Goal(
            "quote",
            "A customer wants 37 monitors. What would they cost in all?",
            [8053.05],
            ["get_product monitor", "calculate 37 * 217.65"],
        ),
        Goal(
            "revenue",
            "How much would we take in if we sold 149 backpacks at their current price?",
            [10124.55],
            ["get_product backpack", "calculate 149 * 67.95"],
        ),
    ),
    (
        Goal(
            "freight",
            "Our freight rate is in shipping.txt. What does it cost to send 467 kg?",
            [1807.29],
            ["read_file shipping.txt", "calculate 467 * 3.87"],
        ),
        Goal(
            "mileage",
            "I drove 1387 km for work. At the rate in expenses.txt, how much can I claim?",
            [596.41],
            ["read_file expenses.txt", "calculate 1387 * 0.43"],
        ),
    ),
    (
        Goal(
            "manager",
            "How many kettles are in stock, and who does warehouse.txt say is the manager?",
            [263, "Solheim"],
            ["get_product kettle", "read_file warehouse.txt"],
        ),
        Goal(
            "aider",
            "Tell me the price of an office chair, and the name of the first aider in office.txt.",
            [186.35, "Kovac"],
            ["get_product office chair", "read_file office.txt"],
        ),
    ),
    (
        Goal(
            "refund",
            "Read complaint.txt. What is the total of the order that it is about?",
            [931.75],
            ["read_file complaint.txt", "get_order 1045"],
        ),
        Goal(
            "restock",
            "The note restock.txt names a product. How many of it do we have in stock?",
            [319],
            ["read_file restock.txt", "get_product toaster"],
        ),
    ),
    (
        Goal(
            "contact",
            "Find out who supplies our monitors, and who our contact there is in suppliers.txt.",
            ["Amadi"],
            ["get_product monitor", "read_file suppliers.txt"],
        ),
        Goal(
            "courier",
            "Find out where customer Omar Haddad lives, and which courier couriers.txt gives for that city.",
            ["Kestrel"],
            ["get_customer Omar Haddad", "read_file couriers.txt"],
        ),
    ),
]


def _split() -> dict[str, list[Goal]]:
    coin = random.Random(1)
    tossed = [pair if coin.random() < 0.5 else pair[::-1] for pair in _PAIRS]
    return {"tuning": [pair[0] for pair in tossed], "reported": [pair[1] for pair in tossed]}


GOALS = _split()
