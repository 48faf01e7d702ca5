"""Machines to install packages on, which leave this one as it is."""

import subprocess
from pathlib import Path

from support.harness import PATIENCE

SETUP = r"""
mount -t tmpfs none /run
for directory in /usr /etc /var; do
  layers=/run/layers$directory
  mkdir -p $layers/upper $layers/work
  mount -t overlay none $directory \
    -o lowerdir=$directory,upperdir=$layers/upper,workdir=$layers/work
done
mkdir -p /run/systemd/system
rm -f /usr/sbin/policy-rc.d /usr/bin/systemctl
printf %s "$0" >/usr/bin/systemctl
chmod +x /usr/bin/systemctl
echo ready
exec cat
"""
# Writes down what it is asked. It restarts a unit from its file, and waits until that serves.
SYSTEMCTL = r"""#!/bin/sh
echo "$*" >>/run/asked
[ "$1" = restart ] || exit 0
! grep -qs power_off /etc/allstop/agent/agent.toml || exit 1 # It would hit this very machine.
[ ! -e /run/$2.pid ] || { kill $(cat /run/$2.pid) && flock /run/$2.lock true; }
command=$(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/$2.service)
: >/run/$2.log
setsid -f flock --close /run/$2.lock sh -c "echo \$\$ >/run/$2.pid; exec $command" \
  </dev/null >>/run/$2.log 2>&1
timeout 60 sh -c "until grep -q 'is listening' /run/$2.log; do sleep 0.05; done"
"""


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=30 * PATIENCE, **options
    )
    assert done.returncode == 0, f"{command} gave {done.returncode}\n{done.stdout}{done.stderr}"
    return done


class Overlay:
    """Namespaces in which dpkg changes only a copy of the system. systemd seems to be running."""

    def __init__(self, *more_namespaces):
        self.namespaces = ["--mount", *more_namespaces]
        self.holder = subprocess.Popen(
            ["unshare", *self.namespaces, "--propagation=private", "sh", "-ec", SETUP, SYSTEMCTL],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"ready\n"
        self.root = Path(f"/proc/{self.holder.pid}/root")

    def __call__(self, *command, **options):
        return run(
            "nsenter", *self.namespaces, "--target", self.holder.pid, *command, **options
        ).stdout

    def dpkg(self, *arguments):
        """Returns what the package asked of systemd."""
        asked = self.root / "run/asked"
        asked.write_text("")
        self("dpkg", "--no-triggers", "--log=/dev/null", *arguments)
        return asked.read_text().splitlines()

    def close(self):
        self(
            "sh", "-c", "for pid in /run/allstop-*.pid; do [ ! -e $pid ] || kill $(cat $pid); done"
        )
        self.holder.communicate()
