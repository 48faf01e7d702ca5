"""`allstop certificate replace-ca`, under running jobs."""

import shutil

from support.certificates import as_client
from support.harness import allstop, until


def replace_ca(cluster, *flags, restart=False, **options):
    done = allstop("certificate", "replace-ca", "--dir", cluster.dir, *flags, **options)
    if restart:
        cluster.stop("head")
        cluster.start("head")
    return done.stdout + done.stderr


def authorities(directory):
    return (directory / "ca.pem").read_text()


def test_the_ca_is_replaced_with_no_node_joining_again(site):
    cluster = site()
    for name in ("gpu1", "gpu2", "asleep"):
        cluster.add_worker(name)
    cluster.stop("asleep")
    ada = cluster.dir / "ada"
    allstop(*cluster.token("--role", "admin", "--name", "ada"), "--dir", ada)
    stolen = shutil.copytree(ada, cluster.dir / "stolen")
    device = cluster.run("job", "gpu[1-2]")
    until(lambda: len(device.lines("ready")) == 2)
    old = authorities(ada)
    assert "no replacement is under way" in replace_ca(cluster, "--finish", code=1)

    replace_ca(cluster, "--begin", restart=True)
    until(lambda: "the agents of asleep; the clients ada, who must" in replace_ca(cluster))
    assert "asleep" in replace_ca(cluster, "--finish", code=1)
    allstop("nodes", env=as_client(ada))
    allstop("certificate", "renew", env=as_client(ada))
    cluster.start("asleep")
    cluster.add_worker("late")  # With a token from before.
    until(lambda: "everyone has changed" in replace_ca(cluster))

    replace_ca(cluster, "--finish", restart=True)
    assert "no replacement is under way" in replace_ca(cluster)
    new = authorities(cluster.dir / "head")
    assert old not in new and new.count("BEGIN") == 1
    nodes = ["asleep", "gpu1", "gpu2", "late"]
    until(lambda: all(authorities(cluster.dir / name) == new for name in nodes))
    until(lambda: all(node["reusable"] for node in cluster.json("nodes")["nodes"]))
    assert cluster.json("status", "job")["job"]["state"] == "RUNNING" and device.held()
    assert [cluster.log(name).count("is listening") for name in nodes] == [1] * 4
    allstop("nodes", env=as_client(ada))
    assert "not the head that made this token" in cluster.join("later", code=1).stderr
    cluster.add_worker("later", line=cluster.token("--set", "main"))

    # The old CA's certificates open nothing, at the head or at an agent.
    (stolen / "ca.pem").write_text(old + new)
    allstop("nodes", env=as_client(stolen), code=1)
    agent = ["--agent", cluster.node("gpu1")["agentAddress"]]
    cluster.stop("head")

    def is_served(client):
        return allstop("status", "job", *agent, env=as_client(client), code=None).returncode == 0

    # Servers read their files every ten seconds.
    until(lambda: is_served(ada) and not is_served(stolen))
    allstop("cancel", "job", *agent, env=as_client(ada))
    assert not device.held()


def test_a_node_that_cannot_store_its_new_certificate_holds_up_the_end(site):
    cluster = site()
    cluster.add_worker("gpu1")
    (cluster.dir / "gpu1/key.pem").rename(cluster.dir / "key.pem")
    replace_ca(cluster, "--begin", restart=True)
    until(lambda: "cannot renew the certificate" in cluster.log("gpu1"))
    assert "the agents of gpu1" in replace_ca(cluster, "--finish", code=1)
    replace_ca(cluster, "--finish", "--force", restart=True)
    assert not cluster.node("gpu1")["connected"]
    cluster.stop("gpu1")
    (cluster.dir / "key.pem").rename(cluster.dir / "gpu1/key.pem")
    cluster.join("gpu1", "--move", line=cluster.token("--set", "main"))
    cluster.start("gpu1")
    until(lambda: cluster.node("gpu1")["reusable"])


def test_standby_heads_change_one_by_one(site, etcd):
    options = {"hosts": "127.0.0.2,127.0.0.1", "flags": ["--etcd", etcd().options["etcd"]]}
    first = site(listen="127.0.0.1", **options)
    first.add_worker("gpu1")
    shutil.copytree(first.dir / "ca", first.dir.with_name("second") / "ca")
    second = site("second", listen="127.0.0.2", **options)
    device = first.run("job", "gpu1")

    replace_ca(second, "--begin", restart=True)
    shutil.copytree(second.dir / "ca/next", first.dir / "ca/next")
    replace_ca(first, "--begin", restart=True)
    until(lambda: "everyone has changed" in replace_ca(first, code=None))
    for head in (first, second):
        replace_ca(head, "--finish", restart=True)

    assert authorities(first.dir / "head") == authorities(second.dir / "head")
    until(lambda: authorities(first.dir / "gpu1") == authorities(first.dir / "head"))
    assert device.held()
    second("cancel", "job")
    assert not device.held()
