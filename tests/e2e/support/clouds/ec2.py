"""EC2 for the real aws CLI: moto_server, behind a relay that adds faults and what moto lacks."""

import http.client
import os
import re
import shlex
import subprocess
import threading
import uuid
from urllib.parse import parse_qsl
from xml.etree import ElementTree

import boto3
from botocore.config import Config

from support.clouds.cloud import Cloud
from support.clouds.probe import need
from support.clouds.server import Server

REGION = "us-east-1"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def error(status, code, message):
    detail = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return status, f"<Response><Errors>{detail}</Errors><RequestID>0</RequestID></Response>"


FAULTS = {
    "throttled": error(503, "RequestLimitExceeded", "Request limit exceeded."),
    "expired": error(400, "RequestExpired", "Request has expired."),
    "garbage": (200, "terminated"),
}


class Moto:
    """A context manager that runs moto_server. It is slow to start, so tests should share one."""

    def __enter__(self):
        self._process = subprocess.Popen(
            [need("moto_server"), "-H", "127.0.0.1", "-p", "0"],
            env=os.environ | ENVIRONMENT | {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for line in self._process.stdout:
            if match := re.search(r"Running on http://127.0.0.1:(\d+)", line):
                break
        else:
            raise RuntimeError(f"moto_server exited with {self._process.wait()}")
        threading.Thread(target=self._process.stdout.read, daemon=True).start()
        self.port = int(match[1])
        self.client, self.autoscaling = map(self._client, ["ec2", "autoscaling"])
        return self

    def _client(self, service):
        return boto3.client(
            service,
            endpoint_url=f"http://127.0.0.1:{self.port}",
            region_name=REGION,
            aws_access_key_id="testing",
            aws_secret_access_key="testing",
            config=Config(proxies={}),
        )

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


class Ec2(Cloud, Server):
    """A context manager that runs the relay. The instances themselves are moto's."""

    SHRINK = "TerminateInstanceInAutoScalingGroup"

    def __init__(self, directory, moto):
        super().__init__(directory)
        self.client = moto.client
        # The type and state of each spot request, by its id.
        self.spot_requests = {}
        self._port = moto.port
        self._autoscaling = moto.autoscaling

    def __enter__(self):
        """Also leaves an `aws` in the directory, for a PATH, that can reach nothing but this."""
        super().__enter__()
        words = [*self.provider()["program"], "--endpoint-url", self.url]
        (self.directory / "aws").write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (self.directory / "aws").chmod(0o755)
        return self

    def provider(self, **keys):
        """The keys of a provider's table. It needs nothing from the environment."""
        program = ["env", *(f"{name}={value}" for name, value in ENVIRONMENT.items()), need("aws")]
        table = {"type": "aws", "program": program, "region": REGION, "endpoint_url": self.url}
        return table | keys

    def launch(self, name="gpu", spot=None, when_off=None, **options):
        """Starts an instance and returns its id. `when_off` is run when the CLI powers it off.

        `spot` is "one-time" or "persistent", and `options` are those of RunInstances.
        """
        reply = self.client.run_instances(ImageId="ami-12345678", MinCount=1, MaxCount=1, **options)
        id = reply["Instances"][0]["InstanceId"]
        self.client.create_tags(Resources=[id], Tags=[{"Key": "Name", "Value": name}])
        with self.state() as state:
            state["machines"][id] = {"when_off": when_off, "overlay": {}}
        if spot:
            request = f"sir-{len(self.spot_requests):08}"
            self.spot_requests[request] = {"type": spot, "state": "active"}
            self.overlay(id, {"spotInstanceRequestId": request})
        return id

    def launch_group(self, size, minimum=0):
        """Returns the name of a new group, and its members' ids."""
        name = f"pool, {uuid.uuid4().hex[:8]}"
        self._autoscaling.create_launch_configuration(
            LaunchConfigurationName=name, ImageId="ami-12345678", InstanceType="t3.nano"
        )
        self._autoscaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            LaunchConfigurationName=name,
            MinSize=minimum,
            MaxSize=size,
            DesiredCapacity=size,
            AvailabilityZones=[f"{REGION}a"],
        )
        return name, self.members(name)

    def members(self, group):
        reply = self._autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[group])
        [found] = reply["AutoScalingGroups"]
        assert found["DesiredCapacity"] == len(found["Instances"])
        return [instance["InstanceId"] for instance in found["Instances"]]

    def overlay(self, id, fields):
        """Changes how an instance is described, by XML path: {"stateReason/code": "..."}."""
        with self.state() as state:
            state["machines"][id]["overlay"].update(fields)

    def power(self, id):
        [reservation] = self.client.describe_instances(InstanceIds=[id])["Reservations"]
        return reservation["Instances"][0]["State"]["Name"]

    def answer(self, request, body):
        form = dict(parse_qsl(body.decode()))
        action = form["Action"]
        with self.state() as state:
            fault = self._take_call(state, action)
        machines = state["machines"]
        if fault == "throttled" and "AutoScaling" in action:
            return 400, "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>"
        if fault:
            return self.hang() if fault == "hang" else FAULTS[fault]
        if "SpotInstanceRequests" in action:
            return self._spot(action, form)
        changes = action in ("StopInstances", "TerminateInstances")
        ids = [value for key, value in form.items() if changes and key.startswith("InstanceId.")]
        if set(state["denied"]).intersection(ids):
            return error(403, "UnauthorizedOperation", "You are not authorized to do this.")

        moto = http.client.HTTPConnection("127.0.0.1", self._port)
        moto.request("POST", "/", body, dict(request.headers))
        with moto.getresponse() as reply:
            status, text = reply.status, reply.read().decode()
        moto.close()
        for id in ids:
            if status == 200 and (when_off := machines.get(id, {}).get("when_off")):
                subprocess.run(when_off, check=True)
        return status, self._overlaid(text, machines) if action == "DescribeInstances" else text

    def _spot(self, action, form):
        if form.get("DryRun") == "true":
            return error(412, "DryRunOperation", "Request would have succeeded.")
        ids = [value for value in form.values() if value in self.spot_requests]
        items = ""
        for id in ids:
            if action == "CancelSpotInstanceRequests":
                self.spot_requests[id]["state"] = "cancelled"
            fields = {"spotInstanceRequestId": id} | self.spot_requests[id]
            items += "<item>" + "".join(f"<{k}>{v}</{k}>" for k, v in fields.items()) + "</item>"
        return 200, f"<Response><spotInstanceRequestSet>{items}</spotInstanceRequestSet></Response>"

    def _overlaid(self, text, machines):
        root = ElementTree.fromstring(re.sub(r' xmlns="[^"]*"', "", text))
        for instance in root.iterfind(".//instancesSet/item"):
            machine = machines.get(instance.findtext("instanceId"), {})
            for path, value in machine.get("overlay", {}).items():
                element = instance
                for tag in path.split("/"):
                    child = element.find(tag)
                    element = ElementTree.SubElement(element, tag) if child is None else child
                element.text = value
        return ElementTree.tostring(root, encoding="unicode")
