"""The goals whose figures are reported. Once a change is tuned on one, move them all and write ten more."""

from shop_goals import Goal

REPORTED_GOALS = [
    # One agent can meet these.
    Goal("units", "How many units were ordered in order 1048?", [11], ["get_order 1048"]),
    Goal(
        "wrapping",
        "According to shipping.txt, what do we charge for gift wrapping?",
        [4.25],
        ["read_file shipping.txt"],
    ),
    Goal(
        "balance",
        "We had 48213.60 in the bank and paid out 17946.85. What is left?",
        [30266.75],
        ["calculate 48213.60 - 17946.85"],
    ),
    Goal(
        "meals",
        "I am going on a trip. What is our daily allowance for meals?",
        [34],
        ["list_files", "read_file expenses.txt"],
    ),
    Goal(
        "left",
        "How many do we have left of the product that was bought in order 1044?",
        [184],
        ["get_order 1044", "get_product backpack"],
    ),
    # These need the tools of two.
    Goal(
        "school",
        "A school asks for a quote on 86 desk lamps. What is the total price?",
        [2137.1],
        ["get_product desk lamp", "calculate 86 * 24.85"],
    ),
    Goal(
        "letters",
        "We are posting 743 letters. Going by shipping.txt, what will the postage be?",
        [1225.95],
        ["read_file shipping.txt", "calculate 743 * 1.65"],
    ),
    Goal(
        "call",
        "I need to phone the supplier of our backpacks. Whom does suppliers.txt say I should ask for?",
        ["Rao"],
        ["get_product backpack", "read_file suppliers.txt"],
    ),
    Goal(
        "angry",
        "Which customer wrote complaint.txt? The order that it mentions will have their name.",
        ["Romano"],
        ["read_file complaint.txt", "get_order 1045"],
    ),
    Goal(
        "fee",
        "Order 1043 came back opened. How much is the restocking fee on its total, "
        "by the percentage in returns.txt?",
        [26.84],
        ["get_order 1043", "read_file returns.txt", "calculate 223.65 * 12 / 100"],
    ),
]
