import os
import sys

import psutil
import pytest

from stallmap.execute.local import LocalProcesses


def test_shared_work_comes_back_in_order_and_leaves_no_worker():
    def with_process(item):
        return item, os.getpid()

    usual = sys.getswitchinterval()
    with LocalProcesses(2) as executor:
        items, processes = zip(*executor.share(with_process, range(100)), strict=True)
        (worker,) = set(processes) - {os.getpid()}
        assert not psutil.pid_exists(worker)
    assert (items, sys.getswitchinterval()) == (tuple(range(100)), usual)


@pytest.mark.parametrize("bad", [0, 5])
def test_an_error_in_shared_work_reaches_the_caller(bad):
    with LocalProcesses(2) as executor, pytest.raises(ZeroDivisionError):
        list(executor.share(lambda item: 1 / (item - bad), range(20)))
