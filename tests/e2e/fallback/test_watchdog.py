"""The watchdog's feeder, with a plain file for the device. tests/vm has a real reset."""

from support.harness import pause, resume, stays, until


def test_the_device_is_fed_while_the_agent_or_a_keeper_runs(up, tmp_path):
    device = tmp_path / "device"
    device.touch()
    cluster = up(1, lease="2s")
    cluster.reconfigure("node1", lambda text: f'{text}[watchdog]\ndevice = "{device}"\n')
    assert "the node has a watchdog" in cluster("doctor").stdout
    assert device.read_text() == ""

    def is_fed():
        """Over more than the feeder's interval."""
        before = device.read_text()
        stays(lambda: True, 1.5)
        return device.read_text() != before

    cluster.start("job", grace="1m")
    until(lambda: len(cluster.keepers("node1")) == 2)
    keeper = min(cluster.keepers("node1"), key=lambda pid: "--feed" in command_line(pid))
    agent = cluster.pid("node1")
    pause(agent)
    stays(is_fed, 4)
    pause(keeper)
    until(lambda: not is_fed())
    resume(agent)
    resume(keeper)
    until(is_fed)

    # The last byte tells a driver to stop its timer.
    cluster.cancel("job", "--grace", 0)
    until(lambda: device.read_text().endswith(".V") and not cluster.keepers("node1"))


def test_the_pulse_of_a_killed_keeper_does_not_become_the_last(up, tmp_path):
    device = tmp_path / "device"
    device.touch()
    cluster = up(1, lease="2s")
    cluster.reconfigure("node1", lambda text: f'{text}[watchdog]\ndevice = "{device}"\n')
    cluster.start("job")
    pulses = cluster.home("node1") / "run/watchdog"
    time = until(lambda: (pulses / "part-job").exists() and (pulses / "part-job").read_text())
    (pulses / "part-killed").write_text(str(int(time) + 2000))
    until(device.read_text)
    cluster.cancel("job")
    until(lambda: device.read_text().endswith(".V"))


def test_doctor_finds_a_device_that_is_missing(up, tmp_path):
    cluster = up(1)
    cluster.reconfigure("node1", lambda text: f'{text}[watchdog]\ndevice = "{tmp_path}/none"\n')
    assert "none: No such file" in cluster("doctor", code=1).stdout


def command_line(pid):
    with open(f"/proc/{pid}/cmdline") as file:
        return file.read()
