"""`init --fallback` and the line that it prints. tests/vm has the real power-offs."""

import os
import re
import tomllib

import pytest
from support.clouds.metadata import Metadata
from support.harness import allstop, outcomes, pause, resume, stays, until
from support.sites import OWN_POWER_OFFS

MOCKS = {
    "aws": ("ec2", {"PrivateIpAddress": "127.0.0.1"}, "region"),
    "gcp": ("gcloud", {"networkInterfaces": [{"networkIP": "127.0.0.1"}]}, "project"),
    "azure": ("az", {"private": ["127.0.0.1"]}, "subscription"),
}
QUICK = ["--lease", "2s", "--ack-timeout", "1s", "--fence-delay", "200ms"]


def settings(path):
    return tomllib.loads(path.read_text())


@pytest.mark.parametrize("name", MOCKS)
def test_two_lines_arm_a_cluster_in_a_cloud(name, request, site, monkeypatch):
    mock, network, key = MOCKS[name]
    cloud = request.getfixturevalue(mock)
    instance = cloud.launch("gpu1", **network)
    monkeypatch.setenv("PATH", f"{cloud.directory}:{os.environ['PATH']}")
    with Metadata(name, "gpu1", instance) as metadata:
        mock_url = ["--metadata-url", metadata.url]
        cluster = site(flags=["--fallback", "terminate", "--provider", name, *mock_url])
        assert cluster.line[3:] == ["--cloud", name, *mock_url]
        assert cluster.token("--set", "main")[3:] == ["--cloud", name]
        assert cluster.init()[3:] == ["--cloud", name]
        assert "after 1m9s and then powers itself off" in cluster.join("gpu1").stderr
        written = settings(cluster.config("gpu1"))
        assert written["preemption"] == metadata.table()
        assert written["power_off"]["command"] == ["poweroff", "--force"]
        assert written["power_off"]["provider"][key] == cloud.provider()[key]

        cluster.add_worker("gpu1")
        assert cluster.node("gpu1")["instanceId"].lower() == instance
        report = cluster("doctor").stdout
        assert "WARNING" not in report and report.endswith(
            "\nWhile the set main has a job, a node that loses the head kills its jobs after 1m9s "
            "and then powers itself off, and if a node fails to free a job, the head terminates "
            f"the whole set through the provider {name}; but a node that hangs while the head is "
            "lost stays as it is.\n"
        )


@pytest.mark.parametrize(
    ("resource", "instance"),
    [("pool/7", "TRAINING/pool/7"), ("pool/pool_0a1b", "TRAINING/pool_0a1b")],
)
def test_a_member_of_a_scale_set_finds_its_id(site, resource, instance):
    cluster = site()
    with Metadata("azure", instance=f"training/{resource}") as metadata:
        cluster.join("gpu1", "--cloud", "Azure", "--metadata-url", metadata.url)
    assert cluster.node("gpu1")["instanceId"] == instance


def test_nothing_is_armed_or_asked_unless_the_lines_say_so(site):
    with Metadata("aws", instance="i-0123456789abcdef0") as metadata:
        cluster = site(flags=["--metadata-url", metadata.url])
        said = cluster.join("gpu1", "--metadata-url", metadata.url).stderr
        assert metadata.paths == []
    assert "kills its jobs after 1m9s and stays on" in said
    assert not {"power_off", "preemption"} & set(settings(cluster.config("gpu1")))


def test_mistakes_leave_nothing_behind(confined_root, tmp_path):
    def refusal(*flags, code=2, **options):
        said = allstop("init", "--dir", tmp_path / "etc", *flags, code=code, **options).stderr
        assert not (tmp_path / "etc").exists()
        return said

    with Metadata("aws") as metadata:
        gcp = ["--fallback", "stop", "--provider", "gcp", "--metadata-url", metadata.url]
        assert "--provider-option project=" in refusal(*gcp, code=1)
        gcp += ["--provider-option", "project=mine"]
        assert "`gcloud`, which is not on" in refusal(*gcp, code=1, env={"PATH": "/nowhere"})
        assert "projekt" in refusal(*gcp, "--provider-option", "projekt=mine")
    assert "needs --fallback" in refusal("--provider", "aws")
    assert "not aws, gcp or azure" in refusal("--provider", "rack", "--fallback", "stop")
    assert "lease" in refusal("--fallback", "stop", "--lease", "1ms")


def test_a_cluster_is_armed_later_by_the_same_two_lines(site):
    cluster = site()
    cluster.add_worker("gpu1")
    cluster.line = cluster.init("--fallback", "stop", *QUICK)
    assert "gpu1 may fail to power off without the head" in cluster("doctor", code=1).stdout
    cluster.stop("gpu1")
    cluster.join("gpu1")
    cluster.start("gpu1")
    until(lambda: cluster.node("gpu1")["reusable"])
    assert "only an admin can confirm that one is off" in cluster("doctor").stdout

    device = cluster.run("job", "gpu1")
    cluster.stop("head")
    until(lambda: (cluster.dir / "gpu1" / OWN_POWER_OFFS).exists())
    assert not device.held()
    assert (cluster.dir / "gpu1" / OWN_POWER_OFFS).read_text().startswith("poweroff\n")


def test_nodes_that_are_armed_later_in_a_cloud_get_their_instance_ids(site, gcloud, monkeypatch):
    monkeypatch.setenv("PATH", f"{gcloud.directory}:{os.environ['PATH']}")
    instance = gcloud.launch("gpu1", networkInterfaces=[{"networkIP": "127.0.0.1"}])
    cluster = site()
    cluster.add_worker("gpu1")
    with Metadata("gcp", instance=instance) as metadata:
        flags = ["--fallback", "stop", "--provider", "gcp", "--metadata-url", metadata.url]
        # Without systemd, it takes a restart by hand for the head to know the provider.
        assert "run this again" in allstop("init", "--dir", cluster.dir, *flags, code=1).stderr
        cluster.stop("head")
        cluster.start("head")
        cluster.join("gpu1", line=cluster.init(*flags))
    assert cluster.node("gpu1")["instanceId"] == instance
    assert cluster.init("--set", "other")[3:] == []
    flags += ["--provider-option", "project=another"]
    assert "defined already" in allstop("init", "--dir", cluster.dir, *flags, code=1).stderr


def test_the_last_init_decides_a_new_sets_fallback(site):
    cluster = site()
    first = cluster.init("--set", "new", "--fallback", "stop")
    cluster.init("--set", "new", "--fallback", "kill-jobs")
    assert "and stays on" in cluster.join("gpu1", line=first).stderr


def test_join_adds_the_command_that_a_new_fallback_needs(site):
    cluster = site()
    cluster.join("gpu1")
    config = cluster.config("gpu1")
    config.write_text(config.read_text() + '[power_off]\r\ncommand = ["true"]\r\n')
    cluster.join("gpu1", line=cluster.init("--fallback", "reboot"))
    wanted = {"command": ["true"], "reboot_command": ["reboot", "--force"]}
    assert settings(config)["power_off"] == wanted


def test_a_node_without_a_provider_is_never_fenced_and_takes_no_other_along(site):
    cluster = site(flags=["--fallback", "stop", *QUICK])
    cluster.add_worker("gpu1")
    cluster.add_worker("gpu2")
    cluster.run("job", "gpu1")
    bystander = cluster.run("bystander", "gpu2")
    pause(cluster.daemons["gpu1"].pid)
    [job] = cluster.json("cancel", "job", code=4)["jobs"]
    assert outcomes(job) == {"gpu1": "UNREACHABLE"}
    assert "no provider can confirm" in cluster.node("gpu1")["problem"]
    stays(lambda: bystander.held() and cluster.node("gpu2")["reusable"], 1)
    resume(cluster.daemons["gpu1"].pid)
    until(lambda: (cluster.dir / "gpu1" / OWN_POWER_OFFS).exists())
    assert not (cluster.dir / "gpu2" / OWN_POWER_OFFS).exists()
    cluster("cancel", "bystander")


@pytest.mark.parametrize("with_addresses", [True, False])
def test_machines_join_under_the_provider_that_init_suggests(site, tmp_path, with_addresses):
    program = tmp_path / "node-power"
    program.write_text(
        f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\n[ $1 = status ] && echo on || echo 127.0.0.1\n'
    )
    program.chmod(0o755)
    cluster = site()
    cluster.stop("head")
    lines = "off|status|type|addresses" if with_addresses else "off|status|type"
    text = re.sub(rf"(?m)^# (\[prov|({lines}) =)", r"\1", cluster.config("head").read_text())
    cluster.config("head").write_text(text.replace("/usr/local/bin", str(tmp_path)))
    cluster.start("head")
    cluster.line = cluster.init("--provider", "example", "--fallback", "stop")

    said = cluster.join("gpu1").stderr
    cluster.add_worker("gpu1")
    if not with_addresses:
        assert "the provider does not work for gpu1" in cluster("doctor", code=1).stdout
        assert not (tmp_path / "calls").exists()
        cluster(*re.search("runs: allstop (.*)", said)[1].split())
    assert "the head can stop the instance" in cluster("doctor").stdout


def test_a_head_learns_that_its_own_machine_has_joined(site):
    cluster = site(flags=["--fallback", "stop"])
    cluster("set", "create", "other")
    assert "serves other sets too" in cluster.join("gpu1", machine="agent", code=1).stderr
    cluster("set", "delete", "other")
    cluster.join("gpu1", machine="agent")
    assert settings(cluster.config("head"))["node"] == "gpu1"
    cluster.stop("head")
    cluster.start("head")
    assert "the head runs on gpu1" in cluster("set", "create", "other", code=1).stderr
