"""A job of generated ranks, and real servers on loopback."""

import os
import shutil
import socket
import subprocess
import time

import pytest

from benchmarks.cluster import local_cluster
from benchmarks.traces.generate import write_rank

RANKS, STRAGGLER = 12, 5


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks") / "job"
    folder.mkdir()
    for rank in range(RANKS):
        write_rank(folder / f"{rank}.json", rank, RANKS, 500_000, straggler=STRAGGLER)
    return folder


@pytest.fixture(scope="module")
def ray_address():
    with local_cluster() as address:
        yield address


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The folder behind `s3://bucket`, which rclone serves."""
    if shutil.which("rclone") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no rclone on PATH")
    root = tmp_path_factory.mktemp("s3")
    (root / "data" / "bucket").mkdir(parents=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--addr 127.0.0.1:{port} --auth-key key,secret --dir-cache-time 0 --config= -q"
    server = subprocess.Popen(["rclone", "serve", "s3", root / "data", *options.split()])
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(root / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(root / "none"),
        "NO_PROXY": "127.0.0.1",
    }
    try:
        wait_for(port, server)
        with pytest.MonkeyPatch.context() as patch:
            for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
                patch.delenv(name, raising=False)
            for name, value in settings.items():
                patch.setenv(name, value)
            yield root / "data" / "bucket"
    finally:
        server.terminate()
        server.wait()


def wait_for(port, server):
    while server.poll() is None:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    pytest.fail("rclone did not start; `rclone serve s3` needs version 1.65 or later")
