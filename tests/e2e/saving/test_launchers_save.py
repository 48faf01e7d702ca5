"""Real launchers and PyTorch's loaders save after one signal, also behind ssh and srun."""

import shlex

import pytest
from support.harness import Exec, until
from support.slurm_scenes import Scene
from support.training import MPIRUN, PATH, TORCHRUN, Trainer, need, was_killed

q = shlex.quote


def test_mpirun_lets_rank_0_save_last_even_if_the_others_fail(up, tmp_path):
    need("mpirun")
    cluster, trainer = up(1), Trainer(tmp_path)
    line = f"{MPIRUN} -n 3 {trainer.command('--seconds', 3, '--exit', 1)} | tee log"
    cluster.shell("job", line, grace="1m", env=PATH)
    trainer.wait_ready(3)
    assert not was_killed(cluster.cancel("job"))
    assert trainer.saves() == ["saved"] * 3 and not trainer.held()


def test_torchrun_with_loaders_and_tee_saves_and_restarts_nothing(up, tmp_path):
    need("torchrun")
    cluster, trainer = up(1), Trainer(tmp_path)
    torchrun = f"{TORCHRUN} --nproc_per_node=2 --max_restarts=3 --monitor_interval=1"
    ranks = trainer.arguments("--loaders", "--seconds", 3, "--exit", 1)
    cluster.shell("job", f"timeout 600 {torchrun} {ranks} 2>&1 | tee log", grace="1m", env=PATH)
    trainer.wait_ready(2)
    assert not was_killed(cluster.cancel("job"))
    assert trainer.saves() == ["saved"] * 2 and len(trainer.lines("ready")) == 2
    assert len(list(tmp_path.glob("gpu.*.pt"))) == 2 and not trainer.held()


@pytest.mark.parametrize("ranks", [3, 2])
def test_mpirun_over_ssh_waits_for_the_ranks_of_every_host(up, hosts, ranks):
    """With two ranks, the last host has only Open MPI's daemon."""
    need("mpirun")
    cluster, trainer = up(2), Trainer(hosts.dir)
    hosts.add_nodes(cluster)
    hosts.add_interface()
    mpirun = f"{MPIRUN} --host localhost,node2,bare -np {ranks} --mca if_base_do_not_resolve 1"
    rank = q(trainer.command("--seconds", 3, "--slowest", ranks - 1) + " | cat")
    cluster.shell("job", f"{mpirun} sh -c {rank} | tee log", grace="1m", env=PATH)
    trainer.wait_ready(ranks)
    assert not was_killed(cluster.cancel("job"))
    assert trainer.saves() == ["saved"] * ranks and not trainer.held()
    assert (cluster.work / "log").read_text().count("saved") == ranks


@pytest.mark.parametrize("host", ["node2", "bare"])
def test_loaders_and_tee_behind_ssh_outlast_a_notice_and_the_save(up, hosts, host):
    cluster, trainer = up(2), Trainer(hosts.dir)
    hosts.add_nodes(cluster)
    far = q(f"{trainer.command('--loaders')} | tee {hosts.dir}/far")
    cluster.shell("job", f"ssh {host} {far} | tee log; touch next", grace="1m", env=PATH)
    trainer.wait_ready()
    assert "USR1 to 1 process" in cluster("signal", "job", "USR1").stdout
    until(trainer.saves)
    assert not was_killed(cluster.cancel("job"))
    assert trainer.saves() == ["notice", "saved"] and not (cluster.work / "next").exists()
    assert (cluster.work / "log").read_text().splitlines()[-1] == "saved"


@pytest.mark.parametrize("launcher", ["srun -N2 -n2", "sbatch --wait -o /dev/null"])
def test_loaders_and_tee_under_slurm_outlast_a_notice_and_the_save(up, slurm, nobody, launcher):
    cluster, scene, trainer = up(1), Scene(slurm, nobody), Trainer(nobody.home)
    cluster.open_to_all()
    tasks = 2 if "srun" in launcher else 1
    if tasks == 2:
        scene.allocate()
    task = q(f"{trainer.command('--loaders')} | tee log-$SLURMD_NODENAME")
    line = f"{launcher} {'sh -c' if tasks == 2 else '--wrap'} {task}"
    env = scene.env | cluster.socket("node1")
    run = Exec("--job", "job", "--grace", "1m", "--", "sh", "-c", line, env=env, user=nobody)
    trainer.wait_ready(tasks)
    assert f"USR1 to {tasks} process" in cluster("signal", "job", "USR1").stdout
    until(lambda: len(trainer.saves()) == tasks)
    assert not was_killed(cluster.cancel("job"))
    assert trainer.saves() == ["notice"] * tasks + ["saved"] * tasks and not trainer.held()
    run.communicate()
