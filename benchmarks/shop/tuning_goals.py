"""The goals that prompts and defaults may be tuned on. No figure for them is reported."""

from shop_goals import Goal

TUNING_GOALS = [
    Goal("stock", "How many desk lamps do we have in stock?", [137], ["get_product desk lamp"]),
    Goal("total", "What is the total of order 1047?", [652.95], ["get_order 1047"]),
    Goal("gate", "What is the gate code? It is in warehouse.txt.", [58317], ["read_file warehouse.txt"]),
    Goal("alarm", "Look in office.txt and tell me the alarm code.", [70462], ["read_file office.txt"]),
    Goal("product", "What is 4817 times 263?", [1266871], ["calculate 4817 * 263"]),
    Goal(
        "share",
        "Split 89,319.35 euros evenly among 23 shops. What does each get?",
        [3883.45],
        ["calculate 89319.35 / 23"],
    ),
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
    Goal(
        "both",
        "What do a kettle and a toaster cost each?",
        [38.45, 43.15],
        ["get_product kettle", "get_product toaster"],
    ),
    Goal(
        "docks",
        "Give me the dock for trucks from warehouse.txt, and the visitors' bay from office.txt.",
        [14, 23],
        ["read_file warehouse.txt", "read_file office.txt"],
    ),
    Goal(
        "worth",
        "What is our whole stock of office chairs worth at their price?",
        [13603.55],
        ["get_product office chair", "calculate 73 * 186.35"],
    ),
    Goal(
        "orders",
        "What do orders 1042 and 1046 come to together?",
        [737.35],
        ["get_order 1042", "get_order 1046", "calculate 435.30 + 302.05"],
    ),
    Goal(
        "delivery",
        "Which courier in couriers.txt delivers order 1043?",
        ["Rollway"],
        ["get_order 1043", "get_customer Mei Chen", "read_file couriers.txt"],
    ),
    Goal(
        "hotel",
        "What is the most that our expenses policy pays for 17 nights in a hotel?",
        [2465],
        ["list_files", "read_file expenses.txt", "calculate 17 * 145"],
    ),
]
