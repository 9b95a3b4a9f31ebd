"""What has ended by the time that a stack has stopped."""

import asyncio
import threading
import time

from triga import Agent, App
from triga.testing import ScriptedModel, TestApp


def test_no_thread_of_the_store_is_still_writing_once_the_stack_has_stopped():
    began, ended = threading.Event(), threading.Event()

    def write_slowly():
        began.set()
        time.sleep(0.5)
        ended.set()

    with TestApp(App(Agent("a"), model=ScriptedModel("Done."))) as service:
        service._stack.thread.submit(asyncio.to_thread(write_slowly))
        began.wait()
    assert ended.is_set()
