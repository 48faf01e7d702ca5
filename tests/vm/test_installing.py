"""The packages and the install guide, under a real systemd."""

import json
import re
import shlex

from guests import SLOW
from jobs import run_flags
from support.guides import commands_under
from support.harness import ROOT, until


def test_the_guide_makes_a_cluster_that_cancels_a_job(boot, deb):
    head, *workers = machines = boot("head", "gpu1", "gpu2", bare=True)
    for machine in machines:
        machine.put(deb)
        machine(commands_under("On every machine"))
    line = re.search("^allstop join .*", head(commands_under("On the head")), re.MULTILINE)[0]
    for worker in workers:
        assert "kills its jobs after 1m9s and stays on" in worker(line)
        assert "poweroff" not in worker("cat /etc/allstop/agent/agent.toml")
    until(lambda: re.search(r"gpu\[1-2\] +main +ready", head("allstop nodes")), SLOW)

    *start, cancel = commands_under("Try it").replace("1-3", "1-2").splitlines()
    head("\n".join(start))
    for worker in workers:
        pid = until(lambda worker=worker: worker("pgrep -x sleep", code=None).strip(), SLOW)
        assert re.search("Max locked memory +unlimited", worker(f"cat /proc/{pid}/limits"))
        assert worker(f"cat /proc/{pid}/oom_score_adj") == "0\n"
        worker("systemctl restart allstop-agent; systemctl stop allstop-agent")
        worker(f"kill -0 {pid}; systemctl start allstop-agent")
    assert "gone on 2 of 2 nodes" in head(cancel)
    assert [worker("pgrep -x sleep", code=1) for worker in workers] == ["", ""]
    assert "nothing is ever powered off" in head("allstop doctor")


def test_an_upgrade_from_the_release_harms_no_job(boot, deb):
    [old] = (ROOT / "build-release/packages").glob("*.deb")
    [guest] = boot("head", bare=True)
    guest.put(old)
    guest(f"apt-get install --yes ./{old.name}")
    guest(guest("allstop init --head head.example.org 2>/dev/null"))
    until(lambda: "ready" in guest("allstop nodes"), SLOW)
    guest(shlex.join(["allstop", *run_flags("old", [guest])]))
    guest.await_job("old")
    daemons = "systemctl show --value -p MainPID allstop-head allstop-agent"
    before = guest(daemons).split()

    guest.put(deb)
    guest(f"apt-get install --yes ./{deb.name}")
    after = guest(daemons).split()
    assert not set(before) & set(after)
    for pid, program in zip(after, ["allstop-head", "allstop-agent"], strict=True):
        guest(f"cmp /proc/{pid}/exe /usr/bin/{program}")
    until(lambda: "ready" in guest("allstop nodes"), SLOW)
    assert json.loads(guest("allstop -o json status old"))["job"]["state"] == "RUNNING"
    assert guest.holds("old")
    guest(shlex.join(["allstop", *run_flags("new", [guest])]))
    guest.await_job("new")
    guest("allstop cancel old new")
    assert not guest.holds("old") and not guest.holds("new")
