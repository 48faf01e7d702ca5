"""What befalls one node or one job must not reach the others, even in a set that powers off."""

import time

from guests import SLOW
from jobs import PAST_THE_FENCE, QUICK, ended, is_untouched, start
from support.harness import outcomes, stays, until

POLICY = ["--provider", "rack", "--fallback", "stop", *QUICK]
SAVER = """trap 'sleep 3; echo saved >/root/checkpoint; exit' TERM
touch /root/saver.ready; while sleep 1; do :; done"""
# It grows ever more slowly, so the kernel drops every cache before it kills anything.
HOG = """
import time
held = []
while True:
    available = int(open("/proc/meminfo").read().split("MemAvailable:")[1].split()[0])
    held.append(b"x" * 1024 * max(available // 8, 256))
    time.sleep(0.2)
"""


def test_an_orderly_reboot_ends_the_nodes_own_jobs_and_no_other(cluster, rack):
    head, rebooting, neighbour = cluster(["gpu1", "gpu2"], *POLICY)
    start(head, "both", rebooting, neighbour, grace="20s")
    start(head, "bystander", neighbour)
    head("run", "--job", "saver", "--nodes", "gpu1", "--detach", "--", "sh", "-c", SAVER)
    rebooting.await_job("saver")
    slow_boot = "/etc/systemd/system/allstop-agent.service.d"
    rebooting(f"mkdir {slow_boot}; printf '[Service]\nExecStartPre=sleep 20\n' >{slow_boot}/a.conf")
    boot = rebooting.boot_id()

    rebooting("systemctl reboot", code=None)
    both = ended(head, "both")
    assert outcomes(both) == {"gpu1": "VERIFIED", "gpu2": "VERIFIED"}
    assert both["cause"]["reason"] == "the node is shutting down"
    assert head.node("gpu1")["bootId"] == boot
    until(lambda: not head.node("gpu1")["connected"])
    left = time.monotonic()
    until(lambda: head.node("gpu1")["reusable"], SLOW, interval=1)
    assert time.monotonic() - left > PAST_THE_FENCE

    assert rack.orders == [] and is_untouched(head, "bystander") and neighbour.holds("bystander")
    assert rebooting.log_in()("cat /root/checkpoint") == "saved\n"
    assert "timed out" not in rebooting("journalctl --no-pager -b -1 -u allstop-agent")


def test_a_job_that_eats_the_memory_dies_alone(cluster, rack):
    head, guest = cluster(["gpu1"], *POLICY)
    start(head, "bystander", guest)
    head("run", "--job", "hog", "--nodes", "gpu1", "--detach", "--", "python3", "-c", HOG)
    until(lambda: head.json("status", "hog")["job"]["state"] == "FAILED", SLOW, interval=1)
    assert ended(head, "hog")["cause"]["kind"] == "PART_FAILED"
    stays(lambda: is_untouched(head, "bystander"), 5)
    assert rack.orders == [] and guest.holds("bystander")
    assert guest("dmesg | grep -o 'Killed process .*)' | cut -d ' ' -f 4") == "(python3)\n"
