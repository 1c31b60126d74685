"""OpenStack's oslo.messaging, unchanged, with its fanout on a stream."""

import subprocess
import sys

PROGRAM = """
import os, queue, sys, traceback
from oslo_service import backend
backend.init_backend(backend.BackendType.THREADING)
import oslo_messaging
from oslo_config import cfg

# Its threads would keep a failed run alive.
sys.excepthook = lambda *error: (traceback.print_exception(*error), os._exit(1))
url = os.environ["AMQP_URL"].replace("amqp://", "rabbit://").removesuffix("%2F")
cfg.CONF(["--config-file", "oslo.conf"])
transport, heard = oslo_messaging.get_rpc_transport(cfg.CONF, url), queue.Queue()

class Agent:
    def __init__(self, name):
        self.name = name
    def ready(self, context):
        return self.name
    def refresh(self, context, number):
        heard.put((self.name, number))

client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(topic="agents"), timeout=30)
for name in "ab":
    target = oslo_messaging.Target(topic="agents", server=name)
    oslo_messaging.get_rpc_server(transport, target, [Agent(name)]).start()
    assert client.prepare(server=name).call({}, "ready") == name
for number in range(15):
    client.prepare(fanout=True).cast({}, "refresh", number=number)
assert sorted(heard.get(timeout=30) for _ in range(30)) == [(name, number) for name in "ab" for number in range(15)]
os._exit(0)
"""
SETTINGS = """
[oslo_messaging_rabbit]
rabbit_quorum_queue = true
rabbit_transient_quorum_queue = true
rabbit_stream_fanout = true
rabbit_qos_prefetch_count = 5
"""


def test_every_server_hears_every_fanout_cast_from_one_stream(broker, tmp_path):
    (tmp_path / "oslo.conf").write_text(SETTINGS)
    subprocess.run([sys.executable, "-c", PROGRAM], env=broker.env, cwd=tmp_path, check=True, timeout=90)
    stream = broker.get("/queues/%2F/agents_fanout")
    assert (stream["type"], stream["messages"]) == ("stream", 15)
