"""The Python client's asyncio twin."""

import os
import sys
import textwrap

import pytest
from support.harness import kill, pause, resume, until
from support.python_client import CURRENT, Python

# Runs a test's lines in a coroutine.
SCRIPT = '''
import asyncio, contextlib, math, threading
import allstop
from allstop import v1

async def idle():
    """Only the client and gRPC start daemon threads."""
    while any(thread.daemon for thread in threading.enumerate()):
        await asyncio.sleep(0.01)

async def hear():
    await asyncio.to_thread(input)

def say(*words):
    print(*words, flush=True)

async def main():
    async with allstop.AsyncClient() as client:
{}

asyncio.run(main())
'''


@pytest.fixture(params=[sys.executable, CURRENT], ids=["debian", "current"])
def script(request, package):
    if not os.path.exists(request.param):
        pytest.skip(f"needs {request.param}")
    started = []

    def start(cluster, lines):
        text = SCRIPT.format(textwrap.indent(textwrap.dedent(lines), " " * 8))
        started.append(Python(package, cluster.env, "-c", text, python=request.param))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_waits_hold_up_neither_the_loop_nor_a_cancel(up, script):
    cluster = up(2)
    devices = cluster.start("job", "daemon")
    # More waits than asyncio's own pool has threads.
    lines = """
        waits = [asyncio.create_task(client.wait("job", timeout=math.inf)) for _ in range(40)]
        try:
            await client.wait("job", timeout=0.1)
        except TimeoutError as timeout:
            say(timeout)
        say((await client.cancel("job")).jobs[0].state)
        say(*{job.state for job in await asyncio.gather(*waits)})
        say(*[event.kind async for event in client.events(job_id="job")])
        try:
            [chunk async for chunk in client.logs("none")]
        except allstop.CallError as error:
            say(error.code.name)
    """
    assert script(cluster, lines).output().splitlines() == [
        *("job is still running", "CANCELLED", "CANCELLED"),
        *("JOB_CREATED JOB_CANCELLING JOB_ENDED", "NOT_FOUND"),
    ]
    assert devices.held() == []


@pytest.mark.parametrize("fault", [kill, pause])
def test_a_cancelled_task_leaves_no_call_behind(up, script, fault):
    cluster = up(1, lease="10m")
    devices = cluster.start("job", grace="10m")
    lines = """
        async def follow():
            async for event in client.events(job_id="job", follow=True):
                say(event.kind)

        async with contextlib.aclosing(client.events(follow=True)) as events:
            await anext(events)
        await idle()
        tasks = [asyncio.create_task(follow())]
        await hear()
        spec, command = v1.JobSpec(nodes=["node1"]), v1.Command(argv=["true"])
        tasks.append(asyncio.create_task(client.cancel("job", timeout=math.inf)))
        await hear()
        tasks.append(asyncio.create_task(client.diagnose()))
        tasks.append(asyncio.create_task(client.run("new", spec, command, timeout=math.inf)))
        await asyncio.wait(tasks, timeout=0.5)
        say(all(task.cancel() for task in tasks))
        await asyncio.wait(tasks)
        say(all(task.cancelled() for task in tasks))
        await idle()
        say("idle")
        await hear()
        say((await client.cancel("job", grace=0)).jobs[0].state)
    """
    python = script(cluster, lines)
    assert python.line() == "JOB_CREATED\n"
    python.send("cancel")
    assert python.line() == "JOB_CANCELLING\n"
    head = cluster.pid("head")
    fault(head)
    python.send("the head is lost")
    assert [python.line() for _ in range(3)] == ["True\n", "True\n", "idle\n"]
    resume(head) if fault is pause else cluster.restart("head")
    until(lambda: cluster.node("node1")["connected"])
    assert (cluster.job("job")["state"], devices.held()) == ("CANCELLING", ["node1"])
    assert python.output(input="\n") == "CANCELLED\n"
    assert devices.held() == []
