"""Reading preemption notices, from a metadata service on loopback."""

import pytest
from support.clouds.metadata import Metadata
from support.clouds.probe import Probe

every_cloud = pytest.mark.parametrize("cloud", ["aws", "gcp", "azure"])


@pytest.fixture
def metadata(cloud):
    with Metadata(cloud) as server:
        yield server


@pytest.fixture
def poll(metadata, tmp_path):
    return Probe(tmp_path, metadata.table(), "preemption").poll


def seconds(answer):
    word, left = answer.split()
    assert word == "notice"
    return float(left)


@every_cloud
def test_a_notice_says_how_long_is_left(metadata, poll):
    assert poll() == "none"
    metadata.preempt(30)
    assert 20 < seconds(poll()) <= 30


@pytest.mark.parametrize(
    ("cloud", "given", "left"), [("aws", -60, 0), ("azure", -60, 0), ("aws", 3600, 120)]
)
def test_the_time_left_is_bounded(metadata, poll, given, left):
    metadata.preempt(given)
    assert seconds(poll()) == left


@every_cloud
@pytest.mark.parametrize(
    "answer",
    [(500, "TRUE"), (429, ""), (200, ""), (200, "<html>"), (200, '{"action": "stop"}')],
)
def test_an_error_is_not_a_notice(metadata, poll, answer):
    metadata.override = answer
    assert poll().startswith("error")


@pytest.mark.parametrize("cloud", ["gcp"])
def test_a_silent_service_is_given_up_on(metadata, poll):
    metadata.override = "hang"
    assert "Timeout" in poll()


@pytest.mark.parametrize("cloud", ["gcp"])
def test_neither_proxies_nor_redirects_are_followed(metadata, tmp_path):
    with Metadata("gcp") as other:
        metadata.override = (302, "", {"Location": other.url})
        proxy = {"http_proxy": other.url, "no_proxy": "", "NO_PROXY": ""}
        assert "302" in Probe(tmp_path, metadata.table(), "preemption", proxy).poll()
        assert other.paths == []


@pytest.mark.parametrize("cloud", ["aws"])
@pytest.mark.parametrize("tokens", ["absent", "lost"])
def test_aws_falls_back_to_imds_v1(metadata, poll, tokens):
    metadata.tokens = tokens
    metadata.preempt(120)
    assert seconds(poll()) > 100


@pytest.mark.parametrize("cloud", ["azure"])
def test_azure_heeds_only_the_end_of_this_vm(metadata, poll):
    metadata.schedule("Preempt", ["gpu010", "gpu0"], 30)
    for kind in ["Freeze", "Reboot", "Redeploy"]:
        metadata.schedule(kind, ["gpu01"], 30)
    assert poll() == "none"
    metadata.schedule("Terminate", ["gpu02", "GPU01"], 300)
    assert 280 < seconds(poll()) <= 300
    metadata.schedule("Preempt", ["gpu01"], None)
    assert seconds(poll()) == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "http://127.0.0.1:1"}, "cloud"),
        ({"cloud": "ec2", "url": "http://127.0.0.1:1"}, "aws"),
        ({"cloud": "aws", "url": "127.0.0.1:1"}, "http://"),
    ],
)
def test_bad_configs(tmp_path, keys, message):
    assert message in Probe(tmp_path, keys, "preemption").config_error("poll")
