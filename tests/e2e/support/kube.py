"""A real Kubernetes control plane on loopback, and a stand-in for the kubelet that it lacks."""

import base64
import contextlib
import json
import secrets
import shutil
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request

import pytest

from support.harness import ROOT, STUBBORN, Device, free_ports, until

TOOLS = ROOT / ".tools/kube-apiserver/bin"
# The API of each kind that tests make. They play the operators of the custom ones themselves.
CUSTOM_KINDS = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "RayJob": "ray.io/v1",
    "RayCluster": "ray.io/v1",
    "Widget": "example.com/v1",  # The manifest gives no right to it.
}
KINDS = CUSTOM_KINDS | {"Job": "batch/v1", "Deployment": "apps/v1", "Pod": "v1"}


def references(owner):
    """The ownerReferences of an object that has this controller, or None."""
    if owner is None:
        return []
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True} | names]


class ControlPlane:
    """A context manager that runs etcd, the API server under RBAC, and the controllers of pods."""

    def __init__(self, directory):
        if not (TOOLS / "kube-apiserver").exists() or not shutil.which("etcd"):
            pytest.skip("needs kube-apiserver and etcd; ./dev test installs them")
        self.dir = directory
        self._admin = secrets.token_hex(8)
        self._processes = []
        self._opener = None

    def __enter__(self):
        client, peer, self.port = free_ports(3)
        etcd = f"http://127.0.0.1:{client}"
        self._start(
            "etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
        )
        (self.dir / "tokens").write_text(f"{self._admin},admin,admin,system:masters\n")
        key = ["openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", "sa.key"]
        subprocess.run(key, cwd=self.dir, check=True)
        self._start(
            TOOLS / "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.78.0.0/24",
            "--cert-dir=.",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-max-token-expiration=48h",
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
        )
        until(self._ready, timeout=120)
        for kind in CUSTOM_KINDS:  # The garbage collector is slow to notice later ones.
            self._define(kind)
        admin = self.write_config(self.dir / "admin.json", self._admin)
        self._start(
            TOOLS / "kube-controller-manager",
            f"--kubeconfig={admin}",
            "--controllers=job,deployment,replicaset,garbagecollector,serviceaccount-token",
            "--service-account-private-key-file=sa.key",
            "--leader-elect=false",
            "--secure-port=0",
        )
        manifests = ROOT / "deploy/kubernetes"
        apply = [f"--kubeconfig={admin}", "create", "--validate=false", "--filename", manifests]
        subprocess.run([*self.kubectl(), *apply], check=True, capture_output=True)
        secret = "/api/v1/namespaces/allstop/secrets/allstop-head-token"
        token = until(lambda: self("GET", secret).get("data", {}).get("token"))
        self.head_token = base64.b64decode(token).decode()
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def _start(self, *command):
        with open(self.dir / "servers.log", "a") as log:
            self._processes.append(subprocess.Popen(command, cwd=self.dir, stdout=log, stderr=log))

    def _define(self, kind):
        group, version = KINDS[kind].split("/")
        plural = f"{kind.lower()}s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        }
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        until(lambda: self("GET", f"/apis/{KINDS[kind]}/{plural}"))

    def _ready(self):
        for process in self._processes:
            assert process.poll() is None, (self.dir / "servers.log").read_text()[-4000:]
        try:
            context = ssl.create_default_context(cafile=self.dir / "apiserver.crt")
            self._opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
            )
            # The last of the built-in roles to be made lets anyone ask about their own rights.
            return self("GET", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings")["items"]
        except OSError:
            time.sleep(0.2)
            return False

    def __call__(self, method, path, body=None):
        """Calls the API as its admin. Returns None for "not found"."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            f"https://127.0.0.1:{self.port}{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self._admin}", "Content-Type": kind},
            method=method,
        )
        try:
            with self._opener.open(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code == 429:  # Its cache of a new kind is still being filled.
                time.sleep(int(error.headers["Retry-After"]))
                return self(method, path, body)
            if error.code != 404:
                raise
            return None

    def forget_history(self):
        """A restarted API server can replay nothing from before."""
        self("POST", "/api/v1/namespaces", {"metadata": {"generateName": "later-"}})
        old = self._processes.pop(1)
        old.kill()
        old.wait()
        self._start(*old.args)
        self._processes.insert(1, self._processes.pop())
        until(self._ready, timeout=120)
        # It answers its admin before it has read the roles.
        head = "system:serviceaccount:allstop:allstop-head"
        right = {"verb": "list", "resource": "pods"}
        review = {"spec": {"user": head, "resourceAttributes": right}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        until(lambda: self("POST", path, review)["status"]["allowed"])

    def kubectl(self):
        return [str(TOOLS / "kubectl"), f"--cache-dir={self.dir}/cache"]

    def token_of(self, account):
        """Asks for one that lasts a year, which is cut short as on a managed cluster."""
        path = f"/api/v1/namespaces/allstop/serviceaccounts/{account}/token"
        return self("POST", path, {"spec": {"expirationSeconds": 365 * 86400}})["status"]["token"]

    def write_config(self, path, token, port=None):
        server = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.dir / "apiserver.crt"),
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.with_suffix(".new").write_text(json.dumps(config))
        return path.with_suffix(".new").rename(path)


class Namespace:
    """A context manager for one test's workloads. Each pod is a stubborn process with a Device.

    Like a kubelet, it removes a deleted pod's record only once the process has ended.
    """

    def __init__(self, api, directory):
        self.api = api
        self.dir = directory
        self.name = f"test-{secrets.token_hex(4)}"
        self.jobs_path = f"/apis/batch/v1/namespaces/{self.name}/jobs"
        self.pods_path = f"/api/v1/namespaces/{self.name}/pods"
        self.node = f"{self.name}-node"
        # While this is false, the node is cut off: pods run on, and nothing is reported.
        self.reachable = True
        self.processes = {}
        self._signalled = {}
        self._closing = threading.Event()
        self._round = threading.Lock()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self.api("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        self.api("POST", "/api/v1/nodes", {"metadata": {"name": self.node}})
        self.set_ready("True")
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()
        for process in self.processes.values():
            process.kill()
            process.wait()

    def ref(self, name, kind="job"):
        return f"k8s-{kind}:{self.name}/{name}"

    def path(self, kind, name=""):
        root = "/api" if kind == "Pod" else "/apis"
        return f"{root}/{KINDS[kind]}/namespaces/{self.name}/{kind.lower()}s/{name}".rstrip("/")

    def create(self, kind, name, owner=None, metadata=None, **fields):
        """Creates an object, whose controller is `owner`, and returns it."""
        metadata = {"name": name, "ownerReferences": references(owner)} | (metadata or {})
        body = {"apiVersion": KINDS[kind], "kind": kind, "metadata": metadata} | fields
        return self.api("POST", self.path(kind), body)

    def pod_spec(self, mode="deaf", own_grace=300, restart="Never"):
        return {
            "nodeName": self.node,
            "restartPolicy": restart,
            "terminationGracePeriodSeconds": own_grace,
            "containers": [{"name": "main", "image": mode}],
        }

    def started(self, count, make):
        """Calls `make`, and returns its result and the devices of the new pods once they run."""
        before = {pod["metadata"]["name"] for pod in self.pods()}
        made = make()

        def running():
            now = {p["metadata"]["name"] for p in self.pods() if p["status"]["phase"] == "Running"}
            return len(now - before) == count and now - before

        devices = [Device(self.dir / pod) for pod in until(running)]
        until(lambda: all(device.lines("ready") for device in devices))
        return made, devices

    def launch(self, name, pods=1, mode="deaf", own_grace=300, owner=None, **spec):
        """Creates a Job, and returns its uid and the devices of its pods once they run."""
        spec = {"parallelism": pods, "completions": pods} | spec
        spec["template"] = spec.get("template", {}) | {"spec": self.pod_spec(mode, own_grace)}
        job, devices = self.started(pods, lambda: self.create("Job", name, owner, spec=spec))
        return job["metadata"]["uid"], devices

    def deploy(self, name, pods=1, **keys):
        """Creates a Deployment, and returns the devices of its pods once they run."""
        labels = {"app": name}
        pod = {"metadata": {"labels": labels}, "spec": self.pod_spec(restart="Always", **keys)}
        spec = {"replicas": pods, "selector": {"matchLabels": labels}, "template": pod}
        return self.started(pods, lambda: self.create("Deployment", name, spec=spec))[1]

    def run_pod(self, name, owner=None, labels=None, **keys):
        """Creates a pod, and returns its device once it runs."""
        fields = {"metadata": {"labels": labels}, "spec": self.pod_spec(**keys)}
        return self.started(1, lambda: self.create("Pod", name, owner, **fields))[1][0]

    def job(self, name):
        return self.api("GET", f"{self.jobs_path}/{name}")

    def pods(self):
        return self.api("GET", self.pods_path)["items"]

    def graces(self):
        return {pod["metadata"].get("deletionGracePeriodSeconds") for pod in self.pods()}

    def orphan(self, name):
        """Deletes a Job as kbatch did: through the API, with no propagation policy."""
        self.api("DELETE", f"{self.jobs_path}/{name}")
        until(lambda: self.job(name) is None)

    @contextlib.contextmanager
    def cut_off(self):
        """Meanwhile the kubelet makes no call, not even one that it had been about to make."""
        with self._round:
            yield

    def set_ready(self, status):
        conditions = [{"type": "Ready", "status": status}]
        self.api(
            "PATCH", f"/api/v1/nodes/{self.node}/status", {"status": {"conditions": conditions}}
        )

    def remove_node(self):
        self.api("DELETE", f"/api/v1/nodes/{self.node}")

    def force(self, device, **status):
        """Removes a pod's record, after a last change to its status, and leaves it running."""
        path = f"{self.pods_path}/{device.path.name}"
        self.api("PATCH", f"{path}/status", {"status": status})
        self.api("DELETE", path, {"gracePeriodSeconds": 0})
        until(lambda: self.api("GET", path) is None)

    def finish(self, device, phase):
        process = self.processes[device.path.name]
        process.kill()
        process.wait()
        self._set_phase(device.path.name, phase)

    def _set_phase(self, pod, phase):
        ended = {"terminated": {"exitCode": int(phase == "Failed")}}
        state = {"running": {}} if phase == "Running" else ended
        status = {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}
        self.api("PATCH", f"{self.pods_path}/{pod}/status", {"status": status})

    def _run(self):
        while not self._closing.wait(0.1):
            with self._round:
                for pod in self.pods() if self.reachable else []:
                    self._tend(pod["metadata"]["name"], pod)

    def _tend(self, name, pod):
        grace = pod["metadata"].get("deletionGracePeriodSeconds")
        process = self.processes.get(name)
        if grace is None and process is None:
            command = [STUBBORN, pod["spec"]["containers"][0]["image"], self.dir / name]
            self.processes[name] = subprocess.Popen(command)
            self._set_phase(name, "Running")
        elif grace and (process is None or process.poll() is not None):
            self._set_phase(name, "Failed")
            self.api("DELETE", f"{self.pods_path}/{name}", {"gracePeriodSeconds": 0})
        elif grace and name not in self._signalled:
            self._signalled[name] = time.monotonic()
            process.terminate()
        elif grace and time.monotonic() > self._signalled[name] + grace:
            process.kill()
