"""Which plans are accepted: seeded random ones, against a plain oracle."""

import random
from collections import Counter

from support.scripted_runs import task

from triga import Agent, Limits, Team
from triga.collaboration.plans import Plan, tasks_of
from triga.runtime.output import UnusableReply

TEAM = Team("team", [Agent("worker", limits=Limits(turns=1))])


def can_run(tasks):
    done = set()
    for _ in tasks:
        done |= {each["id"] for each in tasks if set(each["needs"]) <= done}
    return len(done) == len(tasks)


def test_a_plan_is_accepted_exactly_when_all_of_its_tasks_could_run():
    dice, verdicts = random.Random(1), Counter()
    for _ in range(2000):
        ids = dice.choices("abcdefghijklmnop", k=dice.randint(1, 6))
        tasks = [task(id, *dice.choices([*ids * 5, "z"], k=dice.choice([0, 0, 1, 2]))) for id in ids]
        try:
            accepted = bool(tasks_of(Plan(tasks=tasks), TEAM.info, 1, {}))
        except UnusableReply:
            accepted = False
        assert accepted == can_run(tasks), tasks
        verdicts[accepted] += 1
    assert min(verdicts[True], verdicts[False]) > 300
