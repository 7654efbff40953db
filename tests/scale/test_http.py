import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import stallmap
from benchmarks.traces.generate import write_rank
from stallmap.io.remote import open_remote


def test_a_server_that_ignores_ranges_gives_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    path = tmp_path / "trace.json"
    write_rank(path, 0, 1, 1_000_000)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/trace.json"
        try:
            with open_remote(url, 2**16) as stream:
                assert b"".join(iter(partial(stream.read, 2**16), b"")) == path.read_bytes()
            served = stallmap.load(url, cache=False).spans
        finally:
            server.shutdown()
    assert served.drop("source").equals(stallmap.load(path).spans.drop("source"))
