"""A private broker and a private Redis for each test that asks. WEIRMQ_BIN names the binary."""

import base64
import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pika
import pytest
from redis import Redis

ROOT = Path(__file__).resolve().parent.parent
WEIRMQ = os.path.abspath(os.environ.get("WEIRMQ_BIN", ROOT / "target/debug/weirmq"))


def eventually(ask, seconds=60):
    deadline = time.monotonic() + seconds
    while not (answer := ask()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return answer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Server:
    """Any broker. It has an `amqp` and an `http` URL."""

    login = "guest:guest"

    def url(self, vhost="%2F", login=None):
        return f"amqp://{login or self.login}@{urlsplit(self.amqp).netloc.split('@')[-1]}/{vhost}"

    def channel(self, vhost="%2F", login=None):
        channel = pika.BlockingConnection(pika.URLParameters(self.url(vhost, login))).channel()
        channel.confirm_delivery()
        return channel

    def request(self, method, path, body=None):
        login = base64.b64encode(self.login.encode()).decode()
        headers = {"authorization": f"Basic {login}", "content-type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        with urllib.request.urlopen(
            urllib.request.Request(f"{self.http}/api{path}", data, headers, method=method)
        ) as it:
            return json.loads(it.read() or "null")

    def get(self, path):
        return self.request("GET", path)

    def add_user(self, name, tags, *vhosts, rights=(".*", ".*", ".*")):
        """The password is `secret`."""
        self.request("PUT", f"/users/{name}", {"password": "secret", "tags": tags})
        for vhost in vhosts:
            permission = dict(zip(["configure", "write", "read"], rights, strict=True))
            self.request("PUT", f"/permissions/{vhost}/{name}", permission)


class Broker(Server):
    def __init__(self, data, *settings):
        self.command = [WEIRMQ, "serve", "--data-dir", data, *(f"--set={setting}" for setting in settings)]
        self.start()

    def start(self):
        listen = ["--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
        self.process = subprocess.Popen([*self.command, *listen], stdout=subprocess.PIPE, text=True)
        _, amqp, self.http = (self.process.stdout.readline().strip() for _ in range(3))
        assert self.http, "the broker did not start"
        self.amqp = amqp.replace("://", "://guest:guest@") + "/%2F"
        self.env = {**os.environ, "AMQP_URL": self.amqp, "WEIRMQ_URL": self.http, "WEIRMQ_BIN": WEIRMQ}

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path / "data")
    yield broker
    broker.kill()


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    flags = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", tmp_path]
    server = subprocess.Popen(["redis-server", *flags], stdout=subprocess.PIPE, text=True)
    assert any("Ready to accept connections" in line for line in server.stdout)
    client = Redis(port=port, host="127.0.0.1", decode_responses=True)
    client.url = f"redis://127.0.0.1:{port}"
    yield client
    server.kill()
    server.wait()
