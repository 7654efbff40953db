"""A Ray cluster of two nodes on loopback, which asks nothing of any other host."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


@contextmanager
def local_cluster() -> Iterator[str]:
    """Gives its address."""
    # The name is short, because the folder holds Unix sockets.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file the head asks cloud metadata services where it is, even with statistics
        # off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # The head reports once that statistics are off. This is no URL, so nothing is sent.
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            # Despite its name, this keeps all on loopback, with no probe for an outside route.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with mock.patch.dict(os.environ, settings):
            from ray.cluster_utils import Cluster

            cluster = Cluster(enable_token_auth=False, shutdown_at_exit=False)
            try:
                node = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
                cluster.add_node(**node)
                cluster.add_node(**node)
                yield cluster.address
            finally:
                cluster.shutdown()
