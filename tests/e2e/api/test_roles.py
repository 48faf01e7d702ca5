"""Who may do what, at the head and at the agents."""

import importlib
import json
import queue
import re
import subprocess
from datetime import datetime, timedelta

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from support.api import Code, connect, failure
from support.harness import PATIENCE, ROOT, Device, allstop, outcomes, stays, until

ADMINS, USERS, READERS = {"admin"}, {"admin", "user"}, {"admin", "user", "viewer"}
RULES = {
    "JobService": {
        **dict.fromkeys(("CreateJob", "RunJob", "AttachResources", "CancelJobs"), USERS),
        **dict.fromkeys(("StreamLogs", "ConfirmGone", "SignalJob"), USERS),
        "AdoptProcess": ADMINS,
        **dict.fromkeys(("GetJob", "ListJobs", "WaitJobs"), READERS),
    },
    "NodeService": {
        **dict.fromkeys(("GetNodeSet", "ListNodeSets", "ListNodes", "ListHolders"), READERS),
        **dict.fromkeys(("CreateNodeSet", "UpdateNodeSet", "DeleteNodeSet", "AddNodes"), ADMINS),
        **dict.fromkeys(("RemoveNodes", "HoldNodeSet", "FenceNodeSet", "ConfirmNodeOff"), ADMINS),
        **dict.fromkeys(("ResumeFencing", "TakeOverNodes", "Diagnose"), ADMINS),
        **dict.fromkeys(("FreeGpus", "DrainNodes", "ResumeNodes"), ADMINS),
    },
    "EventService": {"StreamEvents": READERS},
    "AccessService": {
        **dict.fromkeys(("CreateToken", "ListTokens", "RevokeToken", "RevokeCertificates"), ADMINS),
        "ListCertificates": ADMINS,
        "RenewCertificate": READERS | {"node"},
    },
    "EnrollmentService": {"Enroll": set()},
    "BackupService": {"StreamBackup": ADMINS},
    "LinkService": {"Link": {"node"}, "DescribeJobs": {"node"}},
    "PeerService": {"Relay": {"node"}},
}
OF_AGENTS = {"CancelJobs", "GetJob", "WaitJobs", "ListNodes", "ListHolders", "Relay"}


def every_method():
    for path in sorted((ROOT / "proto").rglob("*.proto")):
        name = ".".join(path.relative_to(ROOT / "proto").with_suffix("").parts)
        for service in importlib.import_module(f"{name}_pb2").DESCRIPTOR.services_by_name.values():
            yield from service.methods


def code_of(channel, method):
    """What an empty request gets."""
    call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    try:
        list(call(iter([b""]), timeout=PATIENCE))
    except grpc.RpcError as error:
        return error.code()
    return Code.OK


def backdate(path, authority_key):
    """Signs the certificate again, to have expired an hour ago."""
    old = x509.load_pem_x509_certificate(path.read_bytes())
    life = (old.not_valid_before, datetime.utcnow() - timedelta(hours=1))
    names = (old.issuer, old.subject)
    new = x509.CertificateBuilder(*names, old.public_key(), 1, *life, list(old.extensions))
    key = serialization.load_pem_private_key(authority_key.read_bytes(), None)
    path.write_bytes(new.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


def calling_as(directory):
    def call(*arguments, **options):
        return allstop(*arguments, env={"ALLSTOP_CONFIG": f"{directory}/client.toml"}, **options)

    return call


def test_every_method_has_a_rule_and_keeps_to_it(up, stubs):
    cluster = up(2)
    identities = {
        "admin": cluster.dir / "admin",
        "user": cluster.login("user", "ada"),
        "viewer": cluster.login("viewer", "eve"),
        "node": cluster.home("node2"),
        "head": cluster.home("head"),
    }
    methods = list(every_method())
    assert {(m.containing_service.name, m.name) for m in methods} == {
        (service, name) for service in RULES for name in RULES[service]
    }
    for daemon in ("head", "node1"):
        for role, identity in identities.items():
            channel = connect(cluster, daemon, identity)
            for method in methods:
                code = code_of(channel, method)
                served = method.name not in ("Relay", "Enroll")
                if not (served if daemon == "head" else method.name in OF_AGENTS):
                    assert code == Code.UNIMPLEMENTED, (daemon, method.name)
                    continue
                allowed = role in RULES[method.containing_service.name][method.name]
                assert (code != Code.PERMISSION_DENIED) == allowed, (daemon, role, method.name)
                assert code not in (Code.UNIMPLEMENTED, Code.UNAUTHENTICATED, Code.UNAVAILABLE)


def test_the_port_without_client_certificates_serves_nothing_else(up, pb):
    cluster = up(1)
    address = re.findall(r'listen = "(.*)"', cluster.config("head").read_text())[1]
    credentials = grpc.ssl_channel_credentials((cluster.dir / "ca/cert.pem").read_bytes())
    channel = grpc.secure_channel(address, credentials)
    codes = {method.name: code_of(channel, method) for method in every_method()}
    assert codes.pop("Enroll") == Code.INVALID_ARGUMENT
    assert set(codes.values()) == {Code.UNIMPLEMENTED}
    for path in (
        "health.v1.Health/Check",
        "reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ):
        assert failure(channel.unary_unary(f"/grpc.{path}"), b"")[0] == Code.UNIMPLEMENTED
    large = pb.EnrollRequest(secret="x" * 100_000)
    assert failure(pb.EnrollmentServiceStub(channel).Enroll, large)[0] == Code.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_an_expired_or_revoked_certificate_cancels_nothing(up, pb, tmp_path, daemon):
    cluster = up(1)
    devices = cluster.start("job", "plain")
    request = pb.CancelJobsRequest(job_ids=["job"])

    expired = cluster.login("admin", "old")
    backdate(expired / "cert.pem", cluster.dir / "ca/key.pem")
    jobs = pb.JobServiceStub(connect(cluster, daemon, expired))
    assert failure(jobs.CancelJobs, request)[0] == Code.UNAVAILABLE

    revoked = cluster.login("admin", "gone")
    jobs = pb.JobServiceStub(connect(cluster, daemon, revoked))
    look = pb.GetJobRequest(job_id="job")
    jobs.GetJob(look)
    cluster("certificate", "revoke", "gone")
    cluster("set", "hold", "local", "--for", 1)  # Its confirmation follows the revocation.
    assert failure(jobs.CancelJobs, request)[0] == Code.UNAUTHENTICATED
    cluster.kill("head", "node1")
    cluster.restart(daemon)
    jobs = pb.JobServiceStub(connect(cluster, daemon, revoked))
    assert failure(jobs.CancelJobs, request)[0] == Code.UNAUTHENTICATED
    assert devices.all_held()


def test_revoking_ends_the_calls_that_are_open(up, pb):
    cluster = up(1)
    events = pb.EventServiceStub(connect(cluster, identity=cluster.login("viewer", "eve")))
    stream = events.StreamEvents(pb.StreamEventsRequest(follow=True), timeout=PATIENCE)
    next(stream)
    cluster("certificate", "revoke", "eve")
    with pytest.raises(grpc.RpcError) as caught:
        list(stream)
    assert caught.value.code() == Code.UNAUTHENTICATED


def test_a_user_runs_as_its_own_account_and_as_root_only_if_allowed(up):
    cluster = up(1)
    user = calling_as(cluster.login("user", "nobody"))
    trusted = calling_as(cluster.login("user", "daemon", "--allow-root"))
    run = ["run", "--nodes", "node1"]
    assert user(*run, "--", "id", "-un").stdout == "nobody\n"
    assert trusted(*run, "--", "id", "-un").stdout == "daemon\n"
    assert trusted(*run, "--user", "root", "--", "id", "-u").stdout == "0\n"
    for caller, account in [(user, "root"), (user, "daemon"), (trusted, "nobody")]:
        assert "may not run" in caller(*run, "--user", account, "--", "true", code=125).stderr
    assert "only an admin" in user(*run, "--resource", "k8s-job:a/b", "--", "true", code=125).stderr


def test_root_under_another_name_is_still_root(up, tmp_path):
    cluster = up(1)
    user = calling_as(cluster.login("user", "toor"))
    with open("/etc/passwd") as accounts:
        (tmp_path / "passwd").write_text(accounts.read() + "toor:x:0:0::/:/bin/sh\n")
    subprocess.run(["mount", "--bind", tmp_path / "passwd", "/etc/passwd"], check=True)
    try:
        refusal = user("run", "--nodes", "node1", "--", "touch", tmp_path / "ran", code=125).stderr
    finally:
        subprocess.run(["umount", "/etc/passwd"], check=True)
    assert "is root here" in refusal
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("head", ["up", "away"])
def test_a_user_cancels_only_its_own_jobs(up, nobody, head):
    cluster = up(2)
    user = calling_as(cluster.login("user", "nobody"))
    theirs = cluster.start("theirs", label="team=ml")
    own = {job: Device(nobody.home / job) for job in ("by-id", "by-label")}
    for job, device in own.items():
        command = ["--", nobody.programs / "stubborn", "deaf", device.path]
        user(
            "run",
            "--job",
            job,
            "--nodes",
            "node2",
            "--detach",
            "--grace",
            0,
            "-l",
            "team=ml",
            *command,
        )
        until(lambda device=device: device.lines("ready"))
    via = ["--agent", cluster.node("node1")["agentAddress"]]
    if head == "away":
        cluster.kill("head")

    assert "belongs to admin" in user("cancel", "by-id", "theirs", *via, code=1).stderr
    assert own["by-id"].held()
    user("cancel", "by-id", "someday", *via, code=3)
    assert not own["by-id"].held()
    [job] = json.loads(user("-o", "json", "cancel", "-l", "team=ml", "-y", *via).stdout)["jobs"]
    assert (job["id"], job["cause"]["actor"]) == ("by-label", "nobody")
    assert not own["by-label"].held()
    assert theirs.all_held()

    if head == "away":
        cluster.restart("head")
    else:
        user("run", "--job", "someday", "--nodes", "node1", "--", "true", code=125)
    cluster("run", "--job", "someday", "--nodes", "node[1-2]", "--", "true")


def test_only_owner_and_admins_see_environments_and_logs_or_add_to_a_job(up, pb):
    cluster = up(1)
    cluster.open_to_all()
    homes = {name: cluster.login("user", name) for name in ("nobody", "daemon")}
    owner, other = map(calling_as, homes.values())
    viewer = calling_as(cluster.login("viewer", "eve"))
    script = ["--", "sh", "-c", "echo $KEY; exec sleep 600"]
    owner("run", "--job", "job", "--nodes", "node1", "--detach", "--env", "KEY=hunter2", *script)
    until(lambda: "hunter2" in owner("logs", "job").stdout)
    for caller, entitled in [(cluster, True), (owner, True), (other, False), (viewer, False)]:
        assert ("hunter2" in caller("-o", "json", "status", "job").stdout) == entitled
        waited = caller("-o", "json", "wait", "job", "--timeout", 0.1, code=125)
        assert ("hunter2" in waited.stdout) == entitled
        assert "hunter2" not in caller("-o", "json", "list").stdout + caller("events").stdout
        assert ("hunter2" in caller("logs", "job", code=0 if entitled else 1).stdout) == entitled
        caller("attach", "job", "--cleanup-hook", "true", code=0 if entitled else 1)

    # A job that is only reserved can be neither started nor given a part by another.
    jobs = {
        name: pb.JobServiceStub(connect(cluster, identity=home)) for name, home in homes.items()
    }
    create = pb.CreateJobRequest(job_id="later", spec={"nodes": ["node1"]})
    jobs["nobody"].CreateJob(create)
    assert failure(jobs["daemon"].CreateJob, create)[0] == Code.ALREADY_EXISTS
    start = pb.RunJobRequest(job_id="later", command={"argv": ["true"]})
    assert failure(jobs["daemon"].RunJob, start)[0] == Code.ALREADY_EXISTS
    refusal = allstop("exec", "--job", "later", "--", "true", env=cluster.socket("node1"), code=125)
    assert "another user's" in refusal.stderr


def test_a_node_speaks_for_no_other_set(up, pb):
    cluster = up(2)
    cluster.kill("node2")
    cluster("set", "update", "local", "--remove-nodes", "node2")
    as_node2 = connect(cluster, identity=cluster.home("node2"))
    renew = pb.AccessServiceStub(as_node2).RenewCertificate
    assert failure(renew, pb.RenewCertificateRequest())[0] == Code.PERMISSION_DENIED
    cluster("set", "create", "other", "--nodes", "node2")
    devices = cluster.start("job", nodes=["node1"])

    cancel = {"cause": {"kind": "REQUESTED", "actor": "admin"}}
    hello = {
        "version": {"oldest_protocol": 1, "newest_protocol": 1},
        "node": "node2",
        "incarnation": {"boot_id": "x", "state_id": "x"},
        "reports": [
            {"job_id": "made-up", "job": {"spec": {"nodes": ["node[1-2]"]}}},
            {"job_id": "job", "cancel": cancel, "outcome": "VERIFIED"},
        ],
    }
    requests = queue.Queue()
    requests.put(pb.LinkRequest(hello=hello))
    link = pb.LinkServiceStub(as_node2).Link(iter(requests.get, None), timeout=PATIENCE)
    while not next(link).HasField("release"):  # It comes with a renewal.
        requests.put(pb.LinkRequest(heartbeat={}))
    requests.put(None)
    assert outcomes(cluster.job("job")) == {"node1": "OUTCOME_UNSPECIFIED"}
    assert cluster.node("node1")["jobIds"] == ["job"]
    stays(devices.all_held, 0.3)


def test_the_events_say_who_and_why(up):
    cluster = up(2, fallback="stop", scope="failed-nodes")
    ada = calling_as(cluster.login("admin", "ada"))
    cluster.start("job", nodes=["node1"], grace="1m")
    cluster("cancel", "job", "--detach", "--reason", "over budget")
    for _ in range(2):
        ada("cancel", "job", "--detach", "--reason", "me too")
    ada("cancel", "typo", "--reason", "just in case", code=3)
    ada("set", "hold", "local", "--for", "1m", "--reason", "new switch")
    ada("set", "fence", "local", "--nodes", "node2", "-y", "--reason", "smoke")
    cluster.kill("node1")
    until(lambda: not cluster.node("node1")["connected"])
    ada("node", "confirm-off", "node1", "--reason", "scrapped\x1b[2J")
    lines = cluster("events").stdout.splitlines()
    for kind, actor, reason in [
        ("JOB_CANCELLING", "admin", "over budget"),
        ("JOB_CANCELLING", "ada", "me too"),
        ("UNKNOWN_ID_CANCELLED", "ada", "just in case"),
        ("NODE_SET_HELD", "ada", "new switch"),
        ("FENCE_STARTED", "ada", "smoke"),
        ("NODE_ATTESTED", "ada", "scrapped"),
    ]:
        found = [
            line for line in lines if kind in line and f"by={actor}" in line and reason in line
        ]
        assert len(found) == 1, (kind, lines)
    assert "\x1b" not in "".join(lines) + cluster("status", "job").stdout + cluster.logs()
