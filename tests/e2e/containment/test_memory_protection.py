"""Who is kept from the OOM killer. tests/vm has a real shortage of memory."""

from pathlib import Path

from support.harness import until

CAP_SYS_RESOURCE = 24


def test_jobs_and_hooks_do_not_inherit_the_protection(up, tmp_path):
    status = Path("/proc/self/status").read_text()
    privileged = int(status.split("CapEff:")[1].split()[0], 16) >> CAP_SYS_RESOURCE & 1
    own = Path("/proc/self/oom_score_adj").read_text()
    cluster = up(1)
    note = "cat /proc/self/oom_score_adj >"
    cluster.shell("job", f"{note}job; exec sleep 600", stop_hook=f"{note}hook")
    until(lambda: (tmp_path / "job").exists() and (tmp_path / "job").read_text())
    for pid in (cluster.pid("head"), cluster.pid("node1"), *cluster.keepers("node1")):
        assert Path(f"/proc/{pid}/oom_score_adj").read_text() == ("-999\n" if privileged else own)
    cluster.cancel("job")
    for name in ("job", "hook"):
        assert (tmp_path / name).read_text() == ("0\n" if privileged else own)
