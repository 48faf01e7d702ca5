"""Jobs on guests."""

from support.harness import outcomes

# Long enough for an emulated guest that shares its core.
QUICK = ["--lease", "15s", "--ack-timeout", "10s", "--kill-timeout", "5s", "--fence-delay", "3s"]
# By then a node that is silent has been fenced under that policy.
PAST_THE_FENCE = 30


def run_flags(job, guests, grace="2s"):
    nodes = ",".join(guest.name for guest in guests)
    workload = ["stubborn", "deaf", f"/root/{job}"]
    return ["run", "--job", job, "--nodes", nodes, "--grace", grace, "--detach", "--", *workload]


def start(head, job, *guests, **options):
    """Starts a workload that ignores the polite signal, through a head outside the guests."""
    head(*run_flags(job, guests, **options))
    for guest in guests:
        guest.await_job(job)


def ended(head, job):
    [final] = head.json("wait", job, "--timeout", "170s", code=None)["jobs"]
    assert final["state"] in ("CANCELLED", "FAILED"), final
    return final


def is_untouched(head, job):
    running = head.json("status", job)["job"]
    return running["state"] == "RUNNING" and set(outcomes(running).values()) == {
        "OUTCOME_UNSPECIFIED"
    }
