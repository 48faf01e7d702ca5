"""Ray clusters that go away at a chosen moment. Dashboard, raylet and client are stand-ins."""

import http.server
import json
import shutil
import threading
from pathlib import Path

import pytest
from support.harness import Exec, until


@pytest.fixture
def dashboard(confined_root):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not server.is_up():
                return self.send_error(503)
            nodes = list(server.nodes)
            counts = dict.fromkeys(("total", "num_after_truncation", "num_filtered"), len(nodes))
            listing = {"result": True, "data": {"result": counts | {"result": nodes}}}
            body = listing if "nodes" in self.path else {"session_name": "session"}
            if self.path.endswith("/jobs/"):
                body = []
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.nodes = [{"node_id": "own", "state": "ALIVE", "is_head_node": True}]
        server.is_up = lambda: True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(dashboard, tmp_path):
    """A job that waits for its submission. As a real one does, the dashboard ends with that job."""
    shutil.copy("/bin/sh", tmp_path / "raylet")
    (tmp_path / "ray").write_text("#!/bin/sh\necho $$ >pid; mv pid submitted; exec sleep 600\n")
    (tmp_path / "ray").chmod(0o755)
    script = """raylet -c 'touch up; sleep 600; :' --node_id=own &
        until [ -e up ]; do sleep 0.02; done; ray job submit -- train"""
    env = {
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "RAY_ADDRESS": f"http://127.0.0.1:{dashboard.server_port}",
    }
    run = Exec("--standalone", "--", "sh", "-c", script, env=env, cwd=tmp_path)
    until((tmp_path / "submitted").exists)
    dashboard.is_up = Path("/proc", (tmp_path / "submitted").read_text().strip()).exists
    return run


@pytest.mark.parametrize("joined", [False, True])
def test_a_machine_that_joins_after_the_submission_is_a_doubt(dashboard, run, joined):
    if joined:
        dashboard.nodes.append({"node_id": "far", "state": "ALIVE", "node_ip": "192.0.2.7"})
    run.terminate()
    checks = run.end(125 if joined else 143)["receipt"]["checks"]
    assert ("192.0.2.7 has joined" in str(checks)) == joined


def test_a_dashboard_that_does_not_answer_shows_nothing(dashboard, run):
    dashboard.is_up = lambda: False
    run.terminate()
    assert "did not say who has joined" in str(run.end(125)["receipt"]["checks"])
