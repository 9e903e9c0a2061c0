import os
import signal

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and small networks gain nothing from more

# A background job inherits an ignored SIGINT, and would pass that on. With a handler, subprocesses get the default.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    begun = set()
    for item in items:
        if item.get_closest_marker("sweep") and item.function in begun:
            item.add_marker("slow")
        begun.add(item.function)
