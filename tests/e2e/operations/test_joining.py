"""Tokens and certificates: getting in, staying in, and being locked out."""

import json
import re
import shutil
import time

import pytest
from support.certificates import SHORT_LIVES, as_client, expiry
from support.harness import PATIENCE, allstop, outcomes, stays, until


def provider(directory):
    """Knows the instances whose addresses the test has written to a file of their name."""
    return f"""
[providers.cloud]
type = "command"
off = ["true", "{{instance}}"]
status = ["sh", "-c", "test -e {directory}/$0 && echo on", "{{instance}}"]
addresses = ["cat", "{directory}/{{instance}}"]
"""


def test_the_line_that_init_prints_joins_each_worker(site):
    cluster = site()
    authority = (cluster.dir / "ca/key.pem").read_text()
    for name in ("gpu1", "gpu2"):
        cluster.add_worker(name)
    device = cluster.run("job", "gpu2")
    assert outcomes(cluster.json("cancel", "job")["jobs"][0]) == {"gpu2": "VERIFIED"}
    assert not device.held()

    # Both can be repeated, and change no key.
    key = (cluster.dir / "gpu1/key.pem").read_text()
    cluster.join("gpu1", line=cluster.init())
    assert (cluster.dir / "gpu1/key.pem").read_text() == key
    assert (cluster.dir / "ca/key.pem").read_text() == authority
    assert cluster.node("gpu1")["reusable"]
    assert {path.stat().st_mode & 0o777 for path in cluster.dir.rglob("key.pem")} == {0o600}
    elsewhere = ["init", "--dir", cluster.dir, "--head", "elsewhere"]
    assert "already names" in allstop(*elsewhere, code=1).stderr

    # The head has neither a worker's key nor a token's secret.
    secrets = [key.splitlines()[1].encode(), cluster.line[2].rsplit(".", 1)[1].encode()]
    for folder in ("head", "ca", "var"):
        for path in (cluster.dir / folder).rglob("*"):
            assert not (path.is_file() and any(secret in path.read_bytes() for secret in secrets))


def test_a_token_that_is_spent_expired_revoked_or_damaged_is_refused(site):
    cluster = site()
    cluster.join("first")
    expiring = cluster.token("--set", "main", "--ttl", 1)
    once = cluster.token("--set", "main")
    cluster.join("second", line=once)
    cluster.join("second", line=once)  # As after an answer that was lost.
    assert "spent" in cluster.join("third", line=once, code=1).stderr
    assert "spent" in cluster.join("second", line=once, machine="clone", code=1).stderr

    [first] = [token for token in cluster.json("token", "list")["tokens"] if token["reusable"]]
    cluster("token", "revoke", first["id"], "--reason", "it was pasted in a chat")
    cluster.stop("head")
    cluster.start("head")
    assert "revoked" in cluster.join("third", code=1).stderr
    assert "spent" in cluster.join("third", line=once, code=1).stderr
    until(lambda: len(cluster.json("token", "list")["tokens"]) == 2)
    assert "expired" in cluster.join("third", line=expiring, code=1).stderr

    verb, address, token = once
    assert "cut short" in cluster.join("third", line=[verb, address, token[:-1]], code=2).stderr
    guess = token[:-32] + "0" * 32
    assert "unknown" in cluster.join("third", line=[verb, address, guess], code=1).stderr
    assert [node["name"] for node in cluster.json("nodes")["nodes"]] == ["first", "second"]
    assert not (cluster.dir / "third/agent.toml").exists()
    assert "pasted in a chat" in cluster("events").stdout


def test_a_void_token_of_init_stays_void_when_the_store_is_lost(site):
    cluster = site()
    [revoked] = cluster.json("token", "list")["tokens"]
    spent, good = cluster.init("--admin", "ada"), cluster.init()
    cluster("token", "revoke", revoked["id"])
    allstop(*spent, "--dir", cluster.dir / "ada")
    allstop(*spent, "--dir", cluster.dir / "ada")  # As after an answer that was lost.
    cluster.stop("head")
    shutil.rmtree(cluster.dir / "var/head")
    cluster.start("head")

    assert "unknown" in cluster.join("gpu1", code=1).stderr
    assert "unknown" in allstop(*spent, "--dir", cluster.dir / "eve", code=1).stderr
    cluster.join("gpu1", line=good)


def test_a_revoked_certificate_stays_revoked_when_the_store_is_lost(site):
    cluster = site()
    for name in ("ada", "eve"):
        allstop(*cluster.init("--admin", name), "--dir", cluster.dir / name)
    cluster("certificate", "revoke", "eve")
    cluster.stop("head")
    shutil.rmtree(cluster.dir / "var/head")
    cluster.start("head")

    def listing(name):
        return allstop(
            "list", env={"ALLSTOP_CONFIG": str(cluster.dir / name / "client.toml")}, code=None
        )

    assert "has been revoked" in listing("eve").stderr
    assert listing("ada").returncode == 0


def test_a_standby_head_drops_its_copy_of_a_revoked_token(site, etcd):
    options = {"hosts": "127.0.0.2,127.0.0.1", "flags": ["--etcd", etcd().options["etcd"]]}
    first = site(listen="127.0.0.1", **options)
    [token] = first.json("token", "list")["tokens"]
    shutil.copytree(first.dir / "ca", first.dir.with_name("second") / "ca")
    second = site("second", listen="127.0.0.2", **options)
    until(lambda: "standing by" in second.log("head"))
    first("token", "revoke", token["id"])
    until(lambda: not (second.dir / "ca/tokens" / token["id"]).exists(), timeout=20)
    assert len(list((second.dir / "ca/tokens").iterdir())) == 1


def test_a_token_is_sent_only_to_the_head_that_made_it(site):
    cluster, other = site(), site("other", port=7430)
    verb, _, token = cluster.line
    refusal = cluster.join("gpu1", line=[verb, other.line[1], token], code=1).stderr
    assert "not the head that made this token" in refusal


def test_a_token_gives_only_what_it_was_made_for(site):
    cluster = site()
    cluster.join("gpu1")
    _, *for_nodes = cluster.token("--set", "main")
    _, *for_a_user = cluster.token("--role", "user", "--name", "ada")
    home = ["--dir", cluster.dir / "ada"]
    assert "use `allstop join`" in allstop("login", *for_nodes, *home, code=1).stderr
    assert "use `allstop login`" in cluster.join("gpu2", line=["join", *for_a_user], code=1).stderr
    named = cluster.token("--set", "main", "--name", "gpu3")[:3]
    assert "for the node gpu3" in cluster.join("gpu2", line=named, code=1).stderr
    allstop("login", *for_a_user, *home)
    shown = allstop("-o", "json", "certificate", "show", env=as_client(cluster.dir / "ada")).stdout
    assert json.loads(shown) == {"role": "USER", "name": "ada", "allowRoot": False}

    for flags, code in [
        ([], 2),
        (["--set", "none"], 1),
        (["--role", "user"], 2),
        (["--role", "user", "--name", "admin"], 2),
        (["--role", "user", "--name", "root"], 2),
        (["--role", "viewer", "--name", "eve", "--allow-root"], 2),
        (["--set", "main", "--ttl", "400d"], 2),
    ]:
        cluster("token", "create", *flags, code=code)


def test_a_name_passes_to_another_machine_only_by_an_admins_wish(site):
    cluster = site()
    named = cluster.token("--set", "main", "--name", "gpu1")
    cluster.add_worker("gpu1")
    for line in (cluster.line, named):
        assert "another machine" in cluster.join("gpu1", line=line, machine="new", code=1).stderr
    cluster.stop("gpu1")
    until(lambda: not cluster.node("gpu1")["connected"])
    assert "another machine" in cluster.join("gpu1", machine="new", code=1).stderr

    cluster.add_worker("gpu1", line=named, machine="new")
    cluster.stop("new")
    cluster.start("gpu1")
    until(lambda: "has been revoked" in cluster.log("gpu1"))


def test_the_provider_confirms_the_instance_of_an_autoscaled_worker(site, tmp_path):
    cluster = site(more_tables=provider(tmp_path))
    (tmp_path / "i-new").write_text("10.1.2.3\n127.0.0.1\n")
    (tmp_path / "i-database").write_text("10.1.2.4\n")
    cluster("set", "create", "pool", "--provider", "cloud", "--fallback", "terminate")
    line = cluster.token("--set", "pool", "--reusable", "--ttl", "30d")

    def refusal(*flags):
        return cluster.join("gpu1", *flags, line=line, code=1).stderr

    assert "no address of the instance i-database" in refusal("--instance-id", "i-database")
    assert "does not confirm the instance i-none" in refusal("--instance-id", "i-none")
    assert "does not confirm the instance gpu1" in refusal()
    assert cluster.json("nodes")["nodes"] == []
    cluster.add_worker("gpu1", "--instance-id", "i-new", line=line)
    assert cluster.node("gpu1")["instanceId"] == "i-new"
    second = cluster.join("gpu2", "--instance-id", "i-new", line=line, code=1)
    assert "cannot both be the instance" in second.stderr

    # The same instance, set up afresh.
    cluster.stop("gpu1")
    until(lambda: not cluster.node("gpu1")["connected"])
    cluster.add_worker("gpu1", line=line, machine="reimaged")


def test_no_machine_inherits_the_instance_of_another(site, tmp_path):
    cluster = site(more_tables=provider(tmp_path))
    (tmp_path / "i-old").write_text("10.1.2.3\n")
    (tmp_path / "i-new").write_text("10.1.2.4\n")
    pool = ["--provider", "cloud", "--fallback", "stop", "--nodes", "gpu1=i-old"]
    cluster("set", "create", "pool", *pool)
    named = cluster.token("--set", "pool", "--name", "gpu1", "--reusable")
    # Both are behind NAT, so it takes an admin's word for the instance and a token in their name.
    assert "no address" in cluster.join("gpu1", line=cluster.token("--set", "pool"), code=1).stderr
    cluster.add_worker("gpu1", line=named)
    cluster.stop("gpu1")
    until(lambda: not cluster.node("gpu1")["connected"])
    assert (
        "no address of the instance i-old"
        in cluster.join("gpu1", line=named, machine="new", code=1).stderr
    )

    cluster("set", "update", "pool", "--remove-nodes", "gpu1")
    cluster("set", "update", "pool", "--add-nodes", "gpu1=i-new")
    cluster.start("gpu1")
    until(lambda: "has been revoked" in cluster.log("gpu1"))
    cluster.add_worker("gpu1", line=named, machine="new")
    cluster("set", "update", "pool", "--add-nodes", "gpu1=i-corrected")
    assert cluster.node("gpu1")["connected"]


def test_certificates_renew_under_a_running_job_and_an_expired_one_is_refused(site):
    cluster = site(more_tables=SHORT_LIVES)
    for name in ("gpu1", "gpu2"):
        cluster.add_worker(name)
    busy, idle = cluster.dir / "busy", cluster.dir / "idle"
    for home in (busy, idle):
        allstop(*cluster.token("--role", "viewer", "--name", home.name), "--dir", home)
    device = cluster.run("job", "gpu[1-2]")
    until(lambda: len(device.lines("ready")) == 2)
    last = max(expiry(cluster.dir / name) for name in ("head", "gpu1", "gpu2", "busy", "idle"))

    stays(lambda: allstop("nodes", env=as_client(busy)) and device.held(), last + 1 - time.time())
    assert "expired" in allstop("nodes", env=as_client(idle), code=1).stderr
    assert [cluster.log(name).count("is listening") for name in cluster.daemons] == [1, 1, 1]

    # Each of these takes a new connection, with the new certificates on both ends.
    cluster.stop("head")
    cluster.start("head")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    agent = cluster.node("gpu1")["agentAddress"]
    cluster.stop("head")
    cluster("cancel", "job", "--agent", agent)
    assert not device.held()


def test_a_revoked_node_is_locked_out_until_it_joins_with_a_new_key(site):
    cluster = site()
    cluster.add_worker("gpu1")
    key = (cluster.dir / "gpu1/key.pem").read_text()
    cluster("certificate", "revoke", "gpu1", code=1)  # No client has that name.
    cluster("certificate", "revoke", "--node", "gpu1", "--reason", "stolen disk")
    until(lambda: "has been revoked" in cluster.log("gpu1"))
    assert not cluster.node("gpu1")["connected"]

    cluster.stop("gpu1")
    cluster.join("gpu1", line=cluster.token("--set", "main", "--name", "gpu1"))
    assert (cluster.dir / "gpu1/key.pem").read_text() != key
    cluster.start("gpu1")
    until(lambda: cluster.node("gpu1")["reusable"])


def test_init_can_make_another_admin_when_the_first_is_lost(site):
    cluster = site()
    allstop(*cluster.init("--admin", "ada"), "--dir", cluster.dir / "ada")
    ada = as_client(cluster.dir / "ada")
    cluster("nodes")
    key = (cluster.dir / "admin/key.pem").read_text()
    assert "yourself" in allstop("certificate", "revoke", "ada", env=ada, code=1).stderr
    allstop("certificate", "revoke", "admin", env=ada)
    assert "revoked" in cluster("nodes", code=1).stderr
    allstop(*cluster.init("--admin", "admin"), "--dir", cluster.dir)
    cluster("nodes")
    assert (cluster.dir / "admin/key.pem").read_text() != key


@pytest.mark.parametrize("kept", ["nothing", "a backup"])
def test_survivors_move_to_a_new_head_with_their_jobs(site, tmp_path, kept):
    old = site()
    old.add_worker("gpu1")
    device = old.run("job", "gpu1")
    if kept == "a backup":
        old("backup", tmp_path / "head.db")
        shutil.copytree(old.dir / "ca", tmp_path / "new/ca")
        (tmp_path / "new/var/head").mkdir(parents=True)
        shutil.copy(tmp_path / "head.db", tmp_path / "new/var/head")
    old.stop("head")
    new = site("new", port=7430)
    line = [word.replace("127.0.0.1:", "localhost:") for word in new.line]
    config = old.config("gpu1")
    config.write_text(config.read_text() + "# Keep this.\n")
    assert "--move" in old.join("gpu1", line=line, code=1).stderr

    old.join("gpu1", "--move", line=line)
    new("cancel", "-l", "any=label", "-y", code=4)
    assert re.search('head = "localhost:7430".*Keep this', config.read_text(), re.DOTALL)
    old.stop("gpu1")
    old.start("gpu1")
    until(lambda: new.node("gpu1")["connected"] and new.node("gpu1")["jobIds"] == ["job"])
    assert device.held()
    new("cancel", "job", "--timeout", PATIENCE)
    assert not device.held()
