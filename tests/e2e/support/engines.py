"""Real container engines, each with its own storage and one image."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.harness import PATIENCE, STUBBORN, until

PROGRAMS = ["/bin/busybox", "/usr/bin/docker", "/usr/bin/podman"]
IMAGE = "localhost/stubborn"


class Engine:
    """Call it like its CLI, which a job finds as `cli` with `env`."""

    cli = "docker"

    def __init__(self):
        # Ordinary users have to reach it, which rules out pytest's directories.
        self.dir = Path(tempfile.mkdtemp(prefix="engine-", dir="/run"))
        self.dir.chmod(0o755)
        self.socket = self.dir / "socket"
        self.env = {"PATH": "/usr/bin:/usr/sbin:/bin:/sbin"}
        self.daemon = None
        self.configure()
        self.start()
        self("import", self._image(), IMAGE)

    def _image(self):
        root = self.dir / "image"
        (root / "bin").mkdir(parents=True)
        shutil.copy("/bin/busybox", root / "bin")
        for name in ("kill", "sh", "sleep", "true"):
            (root / "bin" / name).symlink_to("busybox")
        shutil.copy(STUBBORN, root / "bin")
        for library in re.findall(r"/\S+", subprocess.check_output(["ldd", STUBBORN], text=True)):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
        return shutil.make_archive(root, "tar", root)

    def serve(self, *command):
        self.env["DOCKER_HOST"] = f"unix://{self.socket}"
        with open(self.dir / "log", "a") as log:
            self.daemon = subprocess.Popen(
                command, env=os.environ | self.env, stdout=log, stderr=log
            )
        until(lambda: self("ps", check=False) is not None)
        self.socket.chmod(0o666)

    def stop(self):
        if self.daemon:
            self.daemon.terminate()
            self.daemon.wait(PATIENCE)

    def __call__(self, *arguments, check=True):
        """Returns what the CLI printed, or None if it failed."""
        done = subprocess.run(
            [self.cli, *map(str, arguments)],
            env=os.environ | self.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0 or not check, f"{arguments}: {done.stderr}"
        return None if done.returncode else done.stdout.strip()

    @property
    def unseen(self):
        """What goes before the CLI in a job's script, for neither a shim nor a relay to see it."""
        return f"DOCKER_HOST=unix://{self.socket} /usr/bin/"

    def inspect(self, name):
        return json.loads(self("container", "inspect", name))[0]

    def status(self, name):
        return self.inspect(name)["State"]["Status"]

    def names(self):
        return sorted(self("ps", "--all", "--format={{.Names}}").split())

    def clear(self):
        for name in reversed(self.names()):  # Others may depend on the bystander.
            remove = ["rm", "--force", *(["--time=0"] if self.cli == "podman" else []), name]
            # Podman 5 fails once, if the container's conmon has been killed.
            if self(*remove, check=False) is None:
                self(*remove)

    def close(self):
        self.stop()
        subprocess.run(["rm", "-rf", "--one-file-system", self.dir])


class Docker(Engine):
    def configure(self):
        config = {
            "data-root": f"{self.dir}/data",
            "exec-root": f"{self.dir}/exec",
            "pidfile": f"{self.dir}/pid",
            "deprecated-key-path": f"{self.dir}/key.json",
            "hosts": [f"unix://{self.socket}"],
            "storage-driver": "vfs",
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
        }
        (self.dir / "daemon.json").write_text(json.dumps(config))

    def start(self):
        # Its containerd writes to /opt.
        script = f"mount -t tmpfs none /opt && exec dockerd --config-file {self.dir}/daemon.json"
        self.serve("unshare", "--mount", "sh", "-c", script)


class Podman(Engine):
    cli = "podman"

    def configure(self):
        (self.dir / "containers.conf").write_text(
            "[containers]\ndefault_ulimits = []\npids_limit = 0\n"
            '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\nruntime = "runc"\n'
            f'tmp_dir = "{self.dir}/tmp"\n'
            f'[network]\nnetwork_config_dir = "{self.dir}/networks"\n'
        )
        (self.dir / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\n'
            f'graphroot = "{self.dir}/data"\nrunroot = "{self.dir}/run"\n'
        )
        self.env["CONTAINERS_CONF"] = str(self.dir / "containers.conf")
        self.env["CONTAINERS_STORAGE_CONF"] = str(self.dir / "storage.conf")

    def start(self):
        pass


class PodmanApi(Podman):
    """Podman's Docker API, with Docker's CLI."""

    cli = "docker"

    def start(self):
        self.serve("podman", "system", "service", "--time=0", f"unix://{self.socket}")
