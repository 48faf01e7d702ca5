"""The known faults of gRPC 1.51 that docs/reference/security.md lists, against our own head."""

import contextlib
import resource
import socket
import ssl
from pathlib import Path

import h2.config
import h2.connection
import pytest
from support.harness import BUILD, PATIENCE, until

AT_A_LIMIT = pytest.mark.skipif(
    BUILD.name.endswith("san"), reason="a sanitizer needs memory and descriptors of its own"
)


def connect(port, identity=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if identity:
        context.load_cert_chain(identity / "cert.pem", identity / "key.pem")
    return context.wrap_socket(socket.create_connection(("127.0.0.1", port), PATIENCE))


def send_bad_headers(connection):
    """An invalid value, and then more than 8 KiB. Returns once the server has answered or gone."""
    client = h2.connection.H2Connection(h2.config.H2Configuration(validate_outbound_headers=False))
    client.initiate_connection()
    request = {":method": "POST", ":scheme": "x", ":path": "/a/b", ":authority": "a", "te": "x"}
    client.send_headers(1, [*request.items(), ("long", "x" * 10_000)], end_stream=True)
    with connection, contextlib.suppress(OSError):
        connection.sendall(client.data_to_send())
        while answer := connection.recv(1 << 16):
            if any(getattr(event, "stream_id", 0) for event in client.receive_data(answer)):
                return


def test_bad_headers_do_not_end_the_head(site):
    cluster = site()
    send_bad_headers(connect(7420, cluster.dir / "admin"))
    send_bad_headers(connect(7422))
    cluster.add_worker("gpu1")
    assert cluster.daemons["head"].poll() is None


@AT_A_LIMIT
def test_an_endless_header_from_a_stranger_costs_the_head_no_memory(site):
    cluster = site()

    def frame(kind, payload):
        return len(payload).to_bytes(3) + bytes([kind, 0]) + int(kind != 4).to_bytes(4) + payload

    # A header named "a", whose value is announced as 2 GiB long.
    start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, b"")
    start += frame(1, b"\x00\x01a\x7f\xff\xff\xff\xff\x07")
    with connect(7422) as connection, contextlib.suppress(OSError):
        connection.settimeout(2)
        connection.sendall(start + frame(9, b"x" * 16_000) * 500)
    status = Path(f"/proc/{cluster.daemons['head'].pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 64 << 10
    [child] = Path(f"/proc/{cluster.daemons['head'].pid}/task").glob(
        f"{cluster.daemons['head'].pid}/children"
    )
    assert resource.prlimit(int(child.read_text()), resource.RLIMIT_DATA)[0] < 1 << 30


@AT_A_LIMIT
def test_the_head_listens_again_after_running_out_of_descriptors(site):
    cluster = site()
    head = cluster.daemons["head"].pid
    resource.prlimit(head, resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection(("127.0.0.1", 7420)))
        until(lambda: len(list(Path(f"/proc/{head}/fd").iterdir())) == 64)
    until(lambda: cluster("nodes", code=None).returncode == 0)
