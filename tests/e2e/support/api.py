"""Calling the gRPC API as any client would."""

import os
import re
from unittest import mock

import grpc
import pytest

from support.harness import PATIENCE

Code = grpc.StatusCode

# With this poller, Debian 13's gRPC hangs in any fork. The setting is read once, with the first
# channel, and the programs under test must not inherit it.
with mock.patch.dict(os.environ, GRPC_EXPERIMENTS="-posix_event_engine_enable_polling"):
    grpc.insecure_channel("127.0.0.1:1").close()


def connect(cluster, daemon="head", identity=None, name=None, options=()):
    """`identity` is a directory with cert.pem and key.pem, or False for no certificate."""
    identity = cluster.dir / "admin" if identity is None else identity
    pair = [(identity / file).read_bytes() for file in ("key.pem", "cert.pem")] if identity else []
    credentials = grpc.ssl_channel_credentials((cluster.dir / "ca/cert.pem").read_bytes(), *pair)
    address = re.search(r'listen = "(.*)"', cluster.config(daemon).read_text())[1]
    name = name or (None if daemon == "head" else "agent.allstop.internal")
    options = [*options, ("grpc.ssl_target_name_override", name)] if name else options
    return grpc.secure_channel(address, credentials, [*options, ("grpc.enable_http_proxy", 0)])


def failure(method, request):
    """The code and the reason of a call that has to fail."""
    with pytest.raises(grpc.RpcError) as caught:
        result = method(request, timeout=PATIENCE)
        list(result)
    return caught.value.code(), dict(caught.value.trailing_metadata()).get("allstop-reason")
