"""Lets several tests be under way in one process, while only one at a time uses the host.

A test's thread holds the baton, and puts it down only to wait for a board. So nothing on the host
needs a lock of its own, and one set of workers serves all the tests.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_BATON, _THIS_THREAD = threading.Lock(), threading.local()


@contextmanager
def held() -> Iterator[None]:
    with _BATON:
        _THIS_THREAD.holds = True
        try:
            yield
        finally:
            _THIS_THREAD.holds = False


@contextmanager
def put_down() -> Iterator[None]:
    """It does nothing in a thread that does not hold the baton."""
    if not getattr(_THIS_THREAD, "holds", False):
        yield
        return
    _THIS_THREAD.holds = False
    _BATON.release()
    try:
        yield
    finally:
        _BATON.acquire()
        _THIS_THREAD.holds = True
