"""deploy/cloud-init/worker.yaml, against a mock of each cloud."""

import os
import re
import shlex

import pytest
from guests import HOST, SLOW, address_of
from jobs import QUICK, ended, start
from support.clouds.fixtures import az, ec2, gcloud, moto  # noqa: F401
from support.clouds.metadata import Metadata
from support.clouds.server import Server
from support.harness import ROOT, outcomes, until

ADDRESS = address_of("gpu1")
MOCKS = {
    "aws": ("ec2", {"PrivateIpAddress": ADDRESS}),
    "gcp": ("gcloud", {"networkInterfaces": [{"networkIP": ADDRESS}]}),
    "azure": ("az", {"private": [ADDRESS]}),
}


class Download(Server):
    host = HOST

    def __init__(self, path):
        self._path = path

    def answer(self, request, body):
        return 200, self._path.read_bytes()


@pytest.mark.parametrize("name", MOCKS)
def test_a_worker_joins_armed_as_it_boots(name, request, site, boot, deb, tmp_path, monkeypatch):
    mock, network = MOCKS[name]
    cloud = request.getfixturevalue(mock)
    instance = cloud.launch("gpu1", **network)
    monkeypatch.setenv("PATH", f"{cloud.directory}:{os.environ['PATH']}")
    metadata = Metadata(name, "gpu1", instance)
    metadata.host = HOST
    with metadata, Download(deb) as download:
        mock_url = ["--metadata-url", metadata.url]
        head = site("--fallback", "terminate", "--provider", name, *mock_url, *QUICK)
        line = shlex.join(["allstop", *head.token("--set", "main", "--reusable"), *mock_url])
        text = (ROOT / "deploy/cloud-init/worker.yaml").read_text()
        text = re.sub("https://files.example.org", download.url, text)
        seed = tmp_path / "seed"
        seed.mkdir()
        (seed / "user-data").write_text(re.sub("allstop join head.*", line, text))
        (seed / "meta-data").write_text("instance-id: not-the-providers\n")

        cloud.fail("expired")
        [guest] = boot("gpu1", bare=True, seed=seed)
        assert "error" in guest("cloud-init status --wait", code=None)
        guest("cloud-init schema --system")
        assert "does not confirm the instance" in guest("cat /var/log/cloud-init-output.log")
        assert guest("systemctl is-enabled allstop-agent", code=1) == "disabled\n"
        cloud.fail(None)
        assert "and then powers itself off" in guest("/root/allstop-join; test ! -e allstop-join")

        until(lambda: head.node("gpu1")["reusable"], SLOW)
        assert head.node("gpu1")["instanceId"].lower() == instance
        assert f"terminates the whole set through the provider {name}" in head("doctor").stdout
        start(head, "preempted", guest)
        metadata.preempt(30)
        job = ended(head, "preempted")
        assert job["cause"]["kind"] == "PREEMPTED" and outcomes(job) == {"gpu1": "VERIFIED"}
        assert not guest.holds("preempted")
