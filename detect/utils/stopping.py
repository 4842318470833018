"""Turning Ctrl-C and SIGTERM into a request that the loop meets between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Stopped(KeyboardInterrupt):
    """A run was asked to stop. It is a KeyboardInterrupt, so a caller's `except Exception` does not carry on."""

    raised_by_all = True  # The processes agree on a stop before any of them raises it.

    def __init__(self, number: int, message: str = "") -> None:
        super().__init__(number, message)
        self.number, self.message, self.exit_status = number, message, 128 + number

    def __str__(self) -> str:
        return self.message


class StopRequest:
    number = 0  # the signal that arrived, if any

    def check(self) -> None:
        if self.number:
            raise Stopped(self.number)

    def _receive(self, number: int, _: Any) -> None:
        if self.number == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.number = int(number)


@contextmanager
def catch_stops() -> Iterator[StopRequest]:
    request = StopRequest()
    numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    handlers = {number: signal.signal(number, request._receive) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
