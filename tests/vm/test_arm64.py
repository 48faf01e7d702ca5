"""The arm64 package on an arm64 kernel, with little else."""

import shutil

from guests import HOME
from support.harness import ROOT
from support.overlay import run

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /applets
export PATH=/applets:/usr/bin:/bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup
ip link set lo up
bash /smoke /usr/bin && echo "passed on $(uname -m)"
poweroff -f
"""


def test_a_job_is_cancelled_on_arm64(tmp_path):
    system, root = HOME / "arm64", tmp_path / "root"
    unused = shutil.ignore_patterns("boot", "dev", "modules", "share", "var")
    shutil.copytree(system, root, symlinks=True, ignore=unused)
    [deb] = (ROOT / "build-arm64/packages").glob("*_arm64.deb")
    run("dpkg-deb", "--extract", deb, root)
    for directory in ("applets", "dev", "proc", "sys", "tmp"):
        (root / directory).mkdir(exist_ok=True)
    shutil.copy(ROOT / "tests/smoke", root)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    run("sh", "-c", "find . | cpio --quiet -o -H newc >../initrd", cwd=root)

    [kernel] = system.glob("boot/vmlinuz-*")
    machine = "-M virt -cpu neoverse-n1 -m 1024 -nodefaults -display none -serial stdio -no-reboot"
    files = ["-kernel", kernel, "-initrd", tmp_path / "initrd", "-append", "quiet panic=-1"]
    console = run("qemu-system-aarch64", *machine.split(), *files, input="").stdout
    assert "gone on 2 of 2 nodes" in console and "passed on aarch64" in console, console
