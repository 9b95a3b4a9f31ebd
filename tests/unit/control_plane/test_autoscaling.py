"""How many workers are wanted."""

from triga.control_plane.autoscaling import Load, Scaler
from triga.control_plane.worker_groups import WorkerGroup


def scaler(capacity=10, concurrency=None):
    made = Scaler(WorkerGroup("q", capacity, concurrency=concurrency), scale_down_delay=60)
    assert made.wanted(Load(1, 0, 0, 0), 1, 8, 0) == 1
    return lambda now, *load: made.wanted(Load(*load), 1, 8, now)


def test_a_backlog_that_has_waited_gets_the_workers_that_it_needs_within_the_bounds():
    wanted = scaler()
    assert wanted(1, 1, 10, 25, 0.2) == 1
    assert wanted(2, 1, 10, 25, 1.2) == 4
    assert wanted(3, 4, 40, 500, 2) == 8


def test_workers_that_have_room_and_fall_behind_get_one_more_at_a_time():
    wanted = scaler(capacity=2000)
    assert [wanted(now, present, 100, 50, 2) for now, present in [(6, 1), (12, 1), (13, 2), (14, 3)]] == [
        2,
        2,
        3,
        3,
    ]


def test_a_pool_that_is_at_its_concurrency_gets_no_more():
    assert scaler(capacity=4, concurrency=4)(100, 1, 4, 500, 50) == 1


def test_it_shrinks_only_after_a_calm_and_by_halves_while_there_is_work():
    wanted = scaler()
    wanted(2, 1, 10, 500, 2)
    assert [wanted(now, 8, holds, 0, 0) for now, holds in [(50, 5), (63, 5), (100, 5), (124, 0)]] == [
        8,
        4,
        4,
        1,
    ]
