"""Kills a program of 200 reads and one approved write at each of its calls, in the simulator.

    python benchmarks/code_kills.py [--reads 200]

The model is scripted. The Executor is killed as it records each read, and then whoever takes a step is
killed at each step from the last read on.
"""

import argparse
import sys

from triga import Agent, App, Approval, Context, Outcome, tool
from triga.control_plane.requests import RunRequest
from triga.testing import ScriptedModel, call
from triga.testing.simulation.checker import Record, check
from triga.testing.simulation.faults import Fault
from triga.testing.simulation.scheduler import Seed
from triga.testing.simulation.simulator import start_simulator
from triga.testing.simulation.trial import Answer, Goal, Workload

payments: list[tuple[str, int]] = []
reads: list[int] = []


def find_payment(ctx: Context) -> Outcome:
    return Outcome.happened("paid") if ctx.idempotency_key in dict(payments) else Outcome.not_happened()


@tool(effect="read")
def price(item: int) -> int:
    """Look up an item's price."""
    reads.append(item)
    return item


@tool(approval=Approval(), reconcile=find_payment)
def pay(ctx: Context, amount: int) -> str:
    """Pay."""
    payments.append((ctx.idempotency_key, amount))
    return "paid"


def kill_points(undisturbed: Record, count: int) -> list[int]:
    """Returns the step after each read's request, and every step that follows the last of those."""
    steps = list(enumerate(undisturbed.steps, 1))
    begun = [number for number, name in steps if name == "after start_calls"][:count]
    requests = [number for number, name in steps if name == "after advance_workflow"]
    points = sorted({max(each for each in requests if each < start) for start in begun})
    return points + list(range(points[-1] + 1, len(steps) + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--reads", type=int, default=200)
    count = parser.parse_args().reads
    code = f"await pay(sum([await price(item) for item in range({count})]))"
    model = ScriptedModel(call("run_code", code=code), "Paid.")
    app = App(Agent("clerk", tools=[price, pay], code=True), model=model)
    workload = Workload(
        [Goal(RunRequest(goal="Pay"))],
        lambda decision, _: [Answer("approve")] if decision.kind == "approval" else [],
        patience=300,
    )
    failed = 0
    with start_simulator(app._blueprint) as simulator:
        points = kill_points(simulator.run(Seed(0, 0), workload, []), count)
        for point in points:
            payments.clear()
            reads.clear()
            findings = check(simulator.run(Seed(0, point), workload, [Fault("kill", point)]))
            is_right = [amount for _, amount in payments] == [sum(range(count))] and len(reads) <= count + 1
            if findings or not is_right:
                failed += 1
                print(f"Step {point}: {len(payments)} writes, {len(reads)} reads. {findings}", flush=True)
    print(f"With a scripted model, {len(points) - failed} of {len(points)} kills left the write made once.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
