"""Running a user's sync functions on threads."""

import asyncio
import threading

from triga.utils.threads import MAX_THREADS, call_user_function


async def test_a_function_that_hangs_keeps_a_bounded_number_of_threads_and_holds_up_no_other():
    released, begun = threading.Event(), []

    def hang(number):
        begun.append(number)
        released.wait()
        return number

    abandoned = [asyncio.create_task(call_user_function(hang, number)) for number in range(5 * MAX_THREADS)]
    while len(begun) < MAX_THREADS:
        await asyncio.sleep(0.01)
    for call in abandoned:
        call.cancel()
    await asyncio.wait(abandoned)
    waiting = asyncio.create_task(call_user_function(hang, "later"))
    assert await call_user_function(str.upper, "other") == "OTHER"
    released.set()
    assert await waiting == "later"
    assert set(begun) == {*range(MAX_THREADS), "later"}
