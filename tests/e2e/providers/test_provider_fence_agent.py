"""The provider `fence-agent`, with fence_dummy, whose machines are files."""

import pytest
from support.clouds.probe import Probe, need


def dummy(**keys):
    table = {"type": "fence-agent", "program": [need("fence_dummy")]}
    return table | {"instance_option": "status_file"} | keys


def scripted(tmp_path, script, **keys):
    agent = tmp_path / "fence_test"
    metadata = 'input=$(cat); case "$input" in *action=metadata*) exit 0;; esac'
    agent.write_text(f'#!/bin/sh\n{metadata}\necho "$input" | {{ {script}\n}}\n')
    agent.chmod(0o755)
    return Probe(tmp_path, {"type": "fence-agent", "program": [str(agent)]} | keys)


def machine(tmp_path, name, power="on"):
    (tmp_path / name).write_text(power)
    return str(tmp_path / name)


@pytest.mark.parametrize("verb", ["stop", "terminate"])
def test_power_off(tmp_path, verb):
    probe = Probe(tmp_path, dummy(options={"power_timeout": "5"}))
    good, broken = machine(tmp_path, "good"), machine(tmp_path, "broken", "smoking")
    bystander = machine(tmp_path, "bystander")
    assert probe.words(f"check-{verb}", broken, good) == ["error", "ok"]
    assert probe("describe", good) == ["on"]
    assert probe.words(verb, broken, good) == ["error", "ok"]
    assert probe.words("describe", broken, good, bystander) == ["error", "stopped", "on"]


def test_an_id_cannot_add_lines_or_plugs(tmp_path):
    victim = machine(tmp_path, "victim")
    ids = [f"x\nstatus_file={victim}", f"x,{victim}"]
    assert Probe(tmp_path, dummy()).words("stop", *ids) == ["error", "error"]
    assert (tmp_path / "victim").read_text() == "on"


def test_an_agent_that_ignores_the_id_is_not_believed_or_used(tmp_path):
    options = {"status_file": machine(tmp_path, "default")}
    probe = Probe(tmp_path, dummy(instance_option="ip", options=options))
    assert "has no option 'ip'" in probe("stop", "node1")[0]
    assert (tmp_path / "default").read_text() == "on"
    machine(tmp_path, "default", "off")
    assert probe.words("describe", "node1") == ["error"]


@pytest.mark.parametrize(
    "script",
    [
        "if then",
        "echo 'usage: fence_test' >&2; exit 2",
        "echo 'Status: OFF'",
        "echo 'Status: OFF'; exit 1",
        "echo 'Status: ON'; echo 'Status: OFF'; exit 2",
        "echo 'Failed: Unable to connect/login to fencing device' >&2; exit 1",
        "exit 0",
    ],
)
def test_off_needs_both_the_exit_code_and_the_words(tmp_path, script):
    assert scripted(tmp_path, script).words("describe", "node1") == ["error"]


def test_a_hanging_agent_is_cut_off(tmp_path):
    [answer] = scripted(tmp_path, "sleep infinity", timeout="200ms")("stop", "node1")
    assert "did not finish" in answer


def test_errors_show_no_password(tmp_path):
    probe = scripted(tmp_path, "cat >&2; exit 1", options={"password": "hunter2"})
    [answer] = probe("describe", "node1")
    assert answer.endswith(r"password=***\nplug=node1\naction=status")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"options": {"username": "a\naction=reboot"}}, "one line"),
        ({"options": {"action": "reboot"}}, "chooses the action"),
        ({"options": {"missing_as_off": "1"}}, "must not count as off"),
        ({"options": {"status_file": "x"}}, "takes the instance id"),
        ({"instance_option": "a\nb"}, "not an option's name"),
        ({"program": ["fence_dummy", "--verbose"]}, "must be the last word"),
    ],
)
def test_dangerous_configs_are_refused(tmp_path, keys, message):
    assert message in Probe(tmp_path, dummy(**keys)).config_error()


def test_an_agent_that_would_silently_ignore_the_plug_is_not_used(tmp_path):
    ipmitool = tmp_path / "ipmitool"
    ipmitool.write_text(f"#!/bin/sh\necho $* >>{tmp_path}/calls\necho Chassis Power is off\n")
    ipmitool.chmod(0o755)
    keys = {"type": "fence-agent", "program": [need("fence_ipmilan")]}
    options = {"username": "u", "password": "p", "ipmitool_path": str(ipmitool)}
    probe = Probe(tmp_path, keys | {"options": options | {"ip": "127.0.0.1"}})
    assert "has no plugs" in probe("stop", "127.0.0.2")[0]
    assert not (tmp_path / "calls").exists()
    probe = Probe(tmp_path, keys | {"options": options, "instance_option": "ip"})
    assert probe("describe", "127.0.0.2") == ["stopped"]
    assert "-H 127.0.0.2" in (tmp_path / "calls").read_text()
