import sys

import pytest

from benchmarks.loopback_cluster import loopback_cluster


@pytest.fixture(scope="module")
def cluster():
    if sys.platform != "linux":
        pytest.skip("the nodes' own disks are made with /proc")
    with loopback_cluster() as started:
        yield started
