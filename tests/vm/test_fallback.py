"""Real power-offs and reboots. A guest is off when its QEMU has exited."""

import json
import re
import shlex
import time

from guests import SLOW
from jobs import PAST_THE_FENCE, QUICK, ended, run_flags, start
from support.harness import outcomes, stays, until

# A process that the freezer of cgroup v1 holds does not die of SIGKILL.
FREEZE = """mkdir /run/freezer; mount -t cgroup -o freezer none /run/freezer
mkdir /run/freezer/held; pgrep -xo stubborn >/run/freezer/held/cgroup.procs
echo FROZEN >/run/freezer/held/freezer.state"""


def test_the_workers_power_off_when_the_heads_machine_is_killed(boot):
    head, *workers = boot("head", "gpu1", "gpu2")
    line = head("allstop init --head head.example.org --fallback terminate 2>/dev/null")
    for worker in workers:
        assert "after 1m9s and then powers itself off" in worker(line)
    until(lambda: re.search(r"gpu\[1-2\] +main +ready", head("allstop nodes")), SLOW)
    assert "only an admin can confirm" in head("allstop doctor")
    head(shlex.join(["allstop", *run_flags("job", workers, grace="30s")]))
    for worker in workers:
        worker.await_job("job")
    workers[1]("kill -ABRT 1; until ! timeout 5 systemctl is-system-running; do sleep 1; done")

    head("sync")
    head.cut_power()
    lost = time.monotonic()
    stays(lambda: all(worker.is_on() for worker in workers), 90)
    until(lambda: not any(worker.is_on() for worker in workers), 60)
    print(f"the workers were off after {time.monotonic() - lost:.0f} s")

    head.power_on()
    workers[0].power_on()
    head.log_in()
    until(lambda: "NODE_SELF_FENCED" in head("allstop -o json events", code=None), SLOW)
    assert re.search("gpu2 .*power off by themselves", head("allstop nodes"))
    job = json.loads(head("allstop -o json cancel job 2>/dev/null", code=4))["jobs"][0]
    assert outcomes(job) == {"gpu1": "VERIFIED", "gpu2": "UNREACHABLE"}


def test_a_frozen_worker_is_fenced(cluster):
    policy = ["--provider", "rack", "--fallback", "stop", "--scope", "failed-nodes", *QUICK]
    head, healthy, frozen = cluster(["gpu1", "gpu2"], *policy)
    start(head, "job", healthy, frozen)
    frozen.tell_qemu("stop")
    [job] = head.json("cancel", "job")["jobs"]
    assert outcomes(job) == {"gpu1": "VERIFIED", "gpu2": "FENCED"}
    assert not frozen.is_on() and not healthy.holds("job")


def test_a_node_is_rebooted_until_it_is_clean_and_takes_jobs_again(cluster, rack):
    head, guest = cluster(["gpu1"], "--fallback", "reboot", *QUICK)

    def assert_it_has_rebooted(job, earlier_boot):
        assert outcomes(ended(head, job)) == {"gpu1": "VERIFIED"}
        assert guest.log_in().boot_id() != earlier_boot and not guest.holds(job)
        assert head.node("gpu1")["reusable"]

    start(head, "survivor", guest)
    boot = guest.boot_id()
    guest(FREEZE)
    head("cancel", "survivor", "--detach")
    assert_it_has_rebooted("survivor", boot)
    assert rack.orders == []

    head("set", "update", "main", "--provider", "rack", "--fallback", "reboot")
    start(head, "hung", guest)
    boot = guest.boot_id()
    guest("(sleep 1; echo c >/proc/sysrq-trigger) >/dev/null 2>&1 &")
    assert_it_has_rebooted("hung", boot)
    assert rack.orders == ["reboot gpu1"]


def test_the_watchdog_resets_a_node_whose_agent_and_keepers_have_stopped(cluster):
    head, guest = cluster(["gpu1"], *QUICK)
    table = r"[watchdog]\ndevice = \"/dev/watchdog\"\n"
    guest(f'modprobe softdog; printf "{table}" >>/etc/allstop/agent/agent.toml')
    guest("systemctl restart allstop-agent")
    boot = guest.boot_id()

    def timer_runs():
        return guest("cat /sys/class/watchdog/watchdog0/state") == "active\n"

    until(lambda: head.node("gpu1")["reusable"])
    assert "the node has a watchdog" in head("doctor").stdout and not timer_runs()
    # Without the agent, the keeper is enough. When it has ended the job, nothing is left to guard.
    start(head, "first", guest)
    until(timer_runs)
    guest("systemctl stop allstop-agent")
    until(lambda: not guest.holds("first") and not timer_runs())
    stays(guest.is_on, PAST_THE_FENCE)
    assert guest.boot_id() == boot
    guest("systemctl start allstop-agent")
    ended(head, "first")

    start(head, "second", guest)
    until(timer_runs)
    guest("kill -STOP $(pgrep -x allstop-agent) $(pgrep -f '^[^ ]*allstop-keeper second')")
    [stalled] = head.json("cancel", "second", code=4)["jobs"]
    assert outcomes(stalled) == {"gpu1": "UNREACHABLE"}
    assert outcomes(ended(head, "second")) == {"gpu1": "VERIFIED"}
    assert guest.log_in().boot_id() != boot and not guest.holds("second")
