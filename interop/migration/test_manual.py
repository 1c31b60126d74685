"""docs/migrating.md, followed as it is printed, under live traffic: from RabbitMQ to WeirMQ and back."""

import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pika
import pytest
from celery import Celery
from conftest import ROOT, WEIRMQ, eventually, free_port
from kombu import Exchange, Queue
from rabbitmq import configuration, listening_on, rabbitmq, running

APP = "app:secret"
ARCHIVED = 2000
WAIT_S = 6
PERSISTENT = pika.BasicProperties(delivery_mode=2)


class Manual:
    """The page's commands, with real addresses in place of its hosts."""

    def __init__(self, directory, hosts):
        self.page, self.directory, self.hosts = (ROOT / "docs/migrating.md").read_text(), directory, hosts
        self.options = {"cwd": directory, "env": {"PATH": f"{Path(WEIRMQ).parent}:{os.environ['PATH']}"}}

    def command(self, heading):
        script = re.search(rf"^## {re.escape(heading)}\n.*?```console\n(.*?)```", self.page, re.S | re.M)[1]
        script = re.sub(r"(\w+):15672", lambda host: self.hosts[host[1]].http.removeprefix("http://"), script)
        return ["bash", "-euc", script.replace("PASSWORD", "secret")]

    def run(self, heading):
        return subprocess.run(
            self.command(heading), check=True, stdout=subprocess.PIPE, text=True, **self.options
        ).stdout

    def start(self, heading):
        return running(self.command(heading), self.directory / heading, **self.options)

    def printed(self, heading):
        return (self.directory / heading).read_text()


@contextmanager
def repeating(step):
    """Calls `step` on a thread until the block ends, and fails if it has."""
    stop, errors = threading.Event(), []

    def loop():
        try:
            while not stop.is_set():
                step()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not errors


class Shop:
    """An application with plain orders, orders that wait in two kinds of wait queue, and Celery tasks."""

    def __init__(self, directory):
        self.directory, self.task_log = directory, directory / "tasks"
        self.task_log.touch()
        # By name, the time before which each must not be handled.
        self.sent, self.orders = {}, []

    def handled(self):
        tasks = [line.split() for line in self.task_log.read_text().splitlines(keepends=True) if line.endswith("\n")]
        return [*self.orders, *((name, float(at)) for name, at in tasks)]

    def note(self, kind, delay_s):
        name = f"{kind}-{len(self.sent)}"
        self.sent[name] = time.time() + delay_s
        return name

    def declare(self, server):
        channel = server.channel("shop", APP)
        channel.exchange_declare("orders", "topic", durable=True)
        channel.queue_declare("orders", durable=True, arguments={"x-queue-type": "quorum"})
        channel.queue_bind("orders", "orders", "order.#")
        # Both dead-letter by each message's own key. One has its TTL from a policy, the other from each message.
        for name in ["wait", "each"]:
            channel.exchange_declare(name, "fanout", durable=True)
            channel.queue_declare(name, durable=True, arguments={"x-dead-letter-exchange": "orders"})
            channel.queue_bind(name, name)
        server.request(
            "PUT", "/policies/shop/wait", {"pattern": "^wait$", "definition": {"message-ttl": WAIT_S * 1000}}
        )
        channel.queue_declare("archive", durable=True)
        channel.queue_bind("archive", "amq.topic", "#")
        for number in range(ARCHIVED):
            channel.basic_publish("amq.topic", f"old.{number}", b"", PERSISTENT)
        channel.connection.close()

    @contextmanager
    def publishers(self, server):
        channel, celery = server.channel("shop", APP), Celery(broker=server.url("/", APP))
        celery.conf.task_queues = [
            Queue("work", Exchange("work", "topic"), "work", queue_arguments={"x-queue-type": "quorum"})
        ]
        celery.conf.task_default_queue = "work"
        expiring = pika.BasicProperties(delivery_mode=2, expiration=str(WAIT_S * 1000))

        def publish():
            for exchange, properties in [("orders", PERSISTENT), ("wait", PERSISTENT), ("each", expiring)]:
                name = self.note(exchange, 0 if exchange == "orders" else WAIT_S)
                channel.basic_publish(exchange, "order.new", name.encode(), properties, mandatory=True)
            for countdown in [None, WAIT_S + 1]:
                # Celery's wait queues count whole seconds, rounded down.
                name = self.note("task", WAIT_S if countdown else 0)
                celery.send_task("note", [name], countdown=countdown, connection=connection, ignore_result=True)
            time.sleep(0.05)

        with celery.connection_for_write(transport_options={"confirm_publish": True}) as connection, repeating(publish):
            yield
        channel.connection.close()

    @contextmanager
    def consumers(self, server):
        def handle(channel, method, _properties, body):
            self.orders.append((body.decode(), time.time()))
            channel.basic_ack(method.delivery_tag)

        channel = server.channel("shop", APP)
        channel.basic_qos(prefetch_count=10)
        channel.basic_consume("orders", handle)
        env = {**os.environ, "AMQP_URL": server.url(login=APP), "QUEUE_TYPE": "quorum", "LOG": str(self.task_log)}
        flags = (
            "--app tasks worker --pool solo --prefetch-multiplier 50 --loglevel info --without-mingle --without-gossip"
        )
        log = self.directory / f"celery-{free_port()}"
        with running([sys.executable, "-m", "celery", *flags.split()], log, cwd=ROOT / "interop", env=env) as worker:
            with repeating(lambda: channel.connection.process_data_events(0.05)):
                eventually(lambda: " ready." in log.read_text())
                yield
            channel.connection.close()
            worker.terminate()
            assert worker.wait(60) == 0

    def await_traffic(self):
        count = len(self.sent)
        eventually(lambda: len(self.sent) >= count + 150)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def table(printed):
    """Each queue's moved messages, and those at the source."""
    rows = [line.split() for line in printed[printed.rindex("VHOST") :].splitlines()[1:-1]]
    return {row[1]: (int(row[2]), int(row[3])) for row in rows}


def test_there_and_back_under_live_traffic(tmp_path, stack, broker):
    (tmp_path / "old").mkdir()
    old, ports = stack.enter_context(rabbitmq(tmp_path / "old")), (free_port(), free_port())
    new, shop = listening_on(*ports), Shop(tmp_path)
    new.login = "admin:secret"
    old.request("PUT", "/vhosts/shop", {})
    old.add_user("admin", "administrator", "%2F", "shop")
    old.add_user("app", "", "%2F", "shop")
    broker.add_user("admin", "administrator", "%2F")
    shop.declare(old)
    manual = Manual(tmp_path, {"old": old, "new": new, "newer": broker})
    consumers, publishers = (stack.enter_context(ExitStack()) for _ in range(2))
    consumers.enter_context(shop.consumers(old))
    publishers.enter_context(shop.publishers(old))

    def move(heading, target, begun):
        with manual.start(heading) as migration:
            eventually(lambda: begun in manual.printed(heading))
            with consumers.pop_all():
                consumers.enter_context(shop.consumers(target))
            shop.await_traffic()
            publishers.close()
            publishers.enter_context(shop.publishers(target))
            assert migration.wait(120) == 0
        counts = table(manual.printed(heading))
        # The wait queues are not among them, so their timers ran out where they had begun.
        assert counts.keys() == {"archive", "orders", "work", "-"} and counts["archive"] == (ARCHIVED, 0)
        assert "runs out within" in manual.printed(heading)

    (tmp_path / "rabbitmq.conf").write_text(configuration(*ports))
    stack.enter_context(manual.start("1. Start WeirMQ"))
    eventually(lambda: new.http in manual.printed("1. Start WeirMQ"))
    shop.await_traffic()
    plan = manual.run("2. See what will move")
    assert re.search(rf"archive +{ARCHIVED} +moves", plan) and re.search(r"wait +\d+ +a wait queue", plan), plan
    assert new.get("/queues") == []
    move("3. Start the migration", new, "definitions sent to the target")
    assert "Connections" in manual.run("5. Check")
    assert new.get("/queues/shop/archive/messages")["items"][0]["exchange"] == "amq.topic"
    move("Going back", old, "a wait queue")

    publishers.close()
    eventually(lambda: {name for name, _ in shop.handled()} >= shop.sent.keys())
    consumers.close()
    assert Counter(name for name, _ in shop.handled()) == Counter(shop.sent.keys())
    # A broker's clock counts whole milliseconds.
    assert [name for name, at in shop.handled() if at < shop.sent[name] - 0.01] == []
    channel = old.channel("shop", APP)
    archive = [channel.basic_get("archive", auto_ack=True)[0] for _ in range(ARCHIVED + 1)]
    assert [got and got.routing_key for got in archive] == [*(f"old.{number}" for number in range(ARCHIVED)), None]
    print(f"{len(shop.sent)} live messages and {ARCHIVED} archived ones arrived once each")

    later = pika.BasicProperties(headers={"x-opt-delivery-delay": 3_600_000, "x-schedule-id": "reminder"})
    new.channel().basic_publish("", "work", b"", later)
    pending = new.get("/scheduled/%2F/amq.default")["items"]
    manual.run("Scheduled messages")
    assert [server.get("/scheduled/%2F/amq.default")["items"] for server in (new, broker)] == [[], pending]
