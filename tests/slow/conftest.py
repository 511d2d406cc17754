"""Tests that need TensorFlow, RKNN, a board or a browser, or take long: `make test-all`."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item):
    item.add_marker("slow")
