"""Health and reflection are calls like any other."""

import queue

import grpc
import pytest
from support.api import Code, connect, failure
from support.harness import PATIENCE, until

CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
REFLECT = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
SERVING, NOT_SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x02", b"\x08\x03"
LIST_SERVICES = b"\x3a\x00"


def naming(service):
    return b"\x0a" + bytes([len(service)]) + service


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_a_revoked_certificate_gets_neither_health_nor_reflection(up, daemon):
    cluster = up(1)
    channel = connect(cluster, daemon, cluster.login("viewer", "eve"))
    check, watch = channel.unary_unary(CHECK), channel.unary_stream(WATCH)
    assert check(naming(b"allstop.v1.JobService")) == next(watch(b"")) == SERVING
    assert failure(check, naming(b"other"))[0] == Code.NOT_FOUND
    assert next(watch(naming(b"other"))) == SERVICE_UNKNOWN
    requests = queue.Queue()
    answers = channel.stream_stream(REFLECT)(iter(requests.get, None), timeout=PATIENCE)
    requests.put(LIST_SERVICES)
    assert b"allstop.v1.JobService" in next(answers)

    cluster("certificate", "revoke", "eve")
    cluster("set", "hold", "local", "--for", 1)  # Its confirmation follows the revocation.
    requests.put(LIST_SERVICES)
    requests.put(None)
    with pytest.raises(grpc.RpcError) as caught:
        next(answers)
    assert caught.value.code() == Code.UNAUTHENTICATED
    assert failure(check, b"")[0] == failure(watch, b"")[0] == Code.UNAUTHENTICATED
    assert failure(channel.stream_stream(REFLECT), iter([LIST_SERVICES]))[0] == Code.UNAUTHENTICATED


def test_a_standby_knows_of_revocations_and_tells_watchers_when_it_leads(up, etcd):
    cluster = up(1, heads=2, **etcd().options)
    [standby] = set(cluster.heads) - {leader := cluster.leader()}
    name = "head.allstop.internal"
    check = connect(cluster, standby, cluster.login("viewer", "eve"), name).unary_unary(CHECK)
    watch = connect(cluster, standby, name=name).unary_stream(WATCH)(b"", timeout=PATIENCE)
    assert check(b"") == next(watch) == NOT_SERVING
    cluster("certificate", "revoke", "eve")
    until(lambda: check.future(b"").code() == Code.UNAUTHENTICATED, timeout=20)
    cluster.stop(leader)
    assert next(watch) == SERVING
