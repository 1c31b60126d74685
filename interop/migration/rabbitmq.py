"""A private RabbitMQ on loopback, from the conda environment that RABBITMQ_PREFIX names."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from conftest import Server, eventually, free_port


def configuration(amqp_port, http_port):
    return f"""
listeners.tcp.default = 127.0.0.1:{amqp_port}
management.tcp.ip = 127.0.0.1
management.tcp.port = {http_port}
distribution.listener.interface = 127.0.0.1
"""


def listening_on(amqp_port, http_port):
    server = Server()
    server.amqp, server.http = f"amqp://127.0.0.1:{amqp_port}", f"http://127.0.0.1:{http_port}"
    return server


@contextmanager
def running(command, log, **options):
    """A process, which is killed afterwards with all its children."""
    with log.open("a") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, start_new_session=True, **streams, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        print(f"--- {log.name}\n{log.read_text()[-4000:]}")


@contextmanager
def rabbitmq(home):
    prefix = Path(os.environ["RABBITMQ_PREFIX"])
    amqp_port, http_port, mapper_port, peer_port = (free_port() for _ in range(4))
    (home / "rabbitmq.conf").write_text(configuration(amqp_port, http_port))
    (home / "plugins").write_text("[rabbitmq_management].")
    own = {
        "CONFIG_FILE": home / "rabbitmq.conf",
        "ENABLED_PLUGINS_FILE": home / "plugins",
        "MNESIA_BASE": home / "mnesia",
        "LOG_BASE": home / "logs",
        "NODENAME": "old@localhost",
        "DIST_PORT": peer_port,
    }
    env = {f"RABBITMQ_{name}": str(value) for name, value in own.items()}
    env |= {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(home), "LANG": "C.UTF-8"}
    env |= {"ERL_EPMD_PORT": str(mapper_port)}
    mapper, log = [prefix / "bin/epmd", "-address", "127.0.0.1", "-port", str(mapper_port)], home / "rabbitmq.log"
    with (
        running(mapper, home / "epmd.log"),
        running([prefix / "lib/rabbitmq/sbin/rabbitmq-server"], log, env=env) as it,
    ):
        eventually(lambda: it.poll() is not None or "completed with" in log.read_text(), seconds=180)
        assert it.poll() is None, "RabbitMQ did not start"
        yield listening_on(amqp_port, http_port)
