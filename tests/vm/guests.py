"""Debian guests under QEMU's emulation, on a bridge that leads nowhere else."""

import json
import os
import shlex
import socket
import subprocess
from pathlib import Path

from support.harness import ROOT, STUBBORN, until
from support.overlay import run

HOME = ROOT / "build/vm"
SYSTEM = HOME / "guest"
BRIDGE = "guests0"
# The tests' own end of the bridge.
HOST = "10.80.0.254"
NUMBERS = {"head": 1, "gpu1": 2, "gpu2": 3}
# For a boot or an install, beside other guests on few cores.
SLOW = 180

NETWORK = """[Match]
MACAddress={mac}
[Network]
Address={address}/24
LinkLocalAddressing=no
"""
# They take the processor for minutes, or look for a network that is not there.
IDLE_UNITS = [
    *("apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "e2scrub_all.timer"),
    *("e2scrub_reap.service", "fstrim.timer", "getty@.service", "serial-getty@.service"),
]


def address_of(name):
    return f"10.80.0.{NUMBERS[name]}"


def mac_of(name):
    return f"52:54:00:00:00:{NUMBERS[name]:02x}"


def make_base_disk(directory):
    """Returns a disk with Debian and without Allstop. Root's key is `key` beside it."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / "key")
    files = {
        "root/.ssh/authorized_keys": (directory / "key.pub").read_text(),
        "etc/hosts": f"127.0.0.1 localhost\n{address_of('head')} head.example.org\n",
        "etc/resolv.conf": "",
        "etc/apt/sources.list": "",
        "etc/cloud/cloud.cfg.d/99-tests.cfg": "datasource_list: [NoCloud]\n"
        "network: {config: disabled}\nssh_deletekeys: false\nssh_genkeytypes: [ed25519]\n"
        "disable_root: false\napt: {preserve_sources_list: true}\nusers: []\nlocale: C.UTF-8\n"
        "resize_rootfs: false\n",
    }
    for name in NUMBERS:
        text = NETWORK.format(mac=mac_of(name), address=address_of(name))
        files[f"etc/systemd/network/{name}.network"] = text
    for path, text in files.items():
        (SYSTEM / path).parent.mkdir(exist_ok=True)
        (SYSTEM / path).write_text(text)
    (SYSTEM / "etc/hostname").unlink(missing_ok=True)
    [modules] = (SYSTEM / "usr/lib/modules").iterdir()
    only_the_disk = ["-m", "no", "-M", "no", "--include-modules=virtio_pci,virtio_blk"]
    run("chroot", SYSTEM, "mktirfs", "-o", "/boot/initrd", *only_the_disk, modules.name)
    run("install", STUBBORN, SYSTEM / "usr/local/bin")
    run("systemctl", "--root", SYSTEM, "enable", "systemd-networkd")
    run("systemctl", "--root", SYSTEM, "mask", *IDLE_UNITS)
    run("mkfs.ext4", "-q", "-d", SYSTEM, directory / "base.img", "3G")
    return directory / "base.img"


class Guest:
    """Call it with a shell script to run that as root. It is on for as long as QEMU runs."""

    def __init__(self, name, directory, disk, seed=None):
        """`disk` is left as it is. With a `seed` directory, cloud-init runs."""
        self.name = name
        self.address = address_of(name)
        self.disk = directory / f"{name}.qcow2"
        self._stem = directory / name
        self._key = disk.with_name("key")
        self._seed = seed
        kind = "raw" if disk.suffix == ".img" else "qcow2"
        run("qemu-img", "create", "-f", "qcow2", "-b", disk, "-F", kind, self.disk)
        run("ip", "tuntap", "add", f"tap-{name}", "mode", "tap")
        run("ip", "link", "set", f"tap-{name}", "master", BRIDGE, "up")
        self.power_on()

    def power_on(self):
        [kernel] = SYSTEM.glob("boot/vmlinuz-*")
        arguments = f"root=/dev/vda rw console=ttyS0 quiet systemd.hostname={self.name}"
        arguments += " mitigations=off" + ("" if self._seed else " cloud-init=disabled")
        command = f"""qemu-system-x86_64 -accel tcg -cpu qemu64 -m 512 -nodefaults -display none
            -kernel {kernel} -initrd {SYSTEM}/boot/initrd -append '{arguments}'
            -drive file={self.disk},if=virtio,cache=unsafe -device virtio-rng-pci
            -netdev tap,id=net,ifname=tap-{self.name},script=no,downscript=no
            -device virtio-net-pci,netdev=net,mac={mac_of(self.name)},romfile=
            -chardev file,id=console,path={self._stem}.console,append=on -serial chardev:console
            -qmp unix:/run/{self.name}.qmp,server=on,wait=off"""
        if self._seed:
            command += f" -drive driver=vvfat,dir={self._seed},label=cidata,read-only=on,if=virtio"
        self._qemu = subprocess.Popen(shlex.split(command), stdin=subprocess.DEVNULL)
        self._login = None

    def is_on(self):
        return self._qemu.poll() is None

    def cut_power(self):
        self._qemu.kill()
        self._qemu.wait()

    def tell_qemu(self, command):
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(f"/run/{self.name}.qmp")
            stream = monitor.makefile("rw")
            for word in ("qmp_capabilities", command):
                print(json.dumps({"execute": word}), file=stream, flush=True)
                assert "return" in next(r for r in stream if '"return"' in r or '"error"' in r)

    def _ssh(self, *options):
        settings = [
            *(f"ControlPath=/run/{self.name}.ssh", "ConnectTimeout=60", "BatchMode=yes"),
            *("StrictHostKeyChecking=no", f"UserKnownHostsFile={os.devnull}", "LogLevel=ERROR"),
            "KexAlgorithms=curve25519-sha256",
        ]
        flags = [f"-o{setting}" for setting in settings]
        return ["ssh", "-F", os.devnull, "-i", self._key, *flags, *options, f"root@{self.address}"]

    def log_in(self):
        """Waits for the boot, and keeps one connection for all commands. Call it after a reboot."""
        self._log_out()

        def is_connected():
            assert self.is_on(), self.console()
            if self._login is None or self._login.poll() is not None:
                self._login = subprocess.Popen(self._ssh("-MN"), stderr=subprocess.DEVNULL)
            return Path(f"/run/{self.name}.ssh").exists()

        until(is_connected, SLOW, interval=0.5)
        return self

    def _log_out(self):
        if self._login:
            self._login.kill()
            self._login.wait()
        Path(f"/run/{self.name}.ssh").unlink(missing_ok=True)

    def __call__(self, script, code=0, **options):
        """Returns both streams as one text."""
        done = subprocess.run(
            [*self._ssh(), f"set -e; {script}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=SLOW,
            **options or {"stdin": subprocess.DEVNULL},
        )
        said = done.stdout.decode(errors="replace")
        assert code in (None, done.returncode), f"{script} gave {done.returncode}\n{said}"
        return said

    def put(self, path):
        """Copies a file into root's home."""
        self(f"cat >{path.name}", input=path.read_bytes())

    def holds(self, job):
        """Whether a process of the job's workload is alive, by the guest's kernel."""
        return self(f"flock -xn /root/{job} echo free || echo held").strip() == "held"

    def await_job(self, job):
        self(f"until [ -e /root/{job}.ready ]; do sleep 0.2; done")

    def boot_id(self):
        return self("cat /proc/sys/kernel/random/boot_id").strip()

    def console(self):
        return Path(f"{self._stem}.console").read_text(errors="replace")[-4000:]

    def logs(self):
        journal = "journalctl --no-pager -n 80 -u allstop-agent -u allstop-head -u cloud-final"
        try:
            said = subprocess.run([*self._ssh(), journal], capture_output=True, timeout=30).stdout
        except subprocess.TimeoutExpired:
            said = b""
        return f"--- {self.name}\n{self.console()}{said.decode(errors='replace')}"

    def close(self):
        self._log_out()
        self.cut_power()
        run("ip", "link", "delete", f"tap-{self.name}")
