from allstop._access_calls import AccessCalls
from allstop._job_calls import JobCalls
from allstop._node_calls import NodeCalls
from allstop._set_calls import SetCalls
from allstop._stream_calls import StreamCalls


class Client(NodeCalls, JobCalls, SetCalls, StreamCalls, AccessCalls):
    """Calls one cluster. Threads may share a client, but it does not survive a fork.

    `config` is the CLI's client.toml, and by default is found as the CLI finds it. `agents` are
    addresses to turn to beside those in that file and those remembered. `timeout` is how long a
    call is retried, unless it has a timeout of its own. A duration is seconds or a timedelta.
    """

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
