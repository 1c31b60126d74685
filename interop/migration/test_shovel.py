"""What only a real RabbitMQ can show about the shovel, and about a migration's definitions."""

import subprocess
from itertools import takewhile

import pika
import pytest
from conftest import WEIRMQ, eventually
from rabbitmq import rabbitmq

QUORUM = {"x-queue-type": "quorum"}
STREAM = {"x-queue-type": "stream"}
BINARY = b"\xff\xfe\x00"


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    with rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


class Side:
    """One vhost of one broker."""

    def __init__(self, server, vhost):
        server.request("PUT", f"/vhosts/{vhost}", {})
        server.request("PUT", f"/permissions/{vhost}/guest", {"configure": ".*", "write": ".*", "read": ".*"})
        self.server, self.vhost, self.channel = server, vhost, server.channel(vhost)

    def declare(self, queue, arguments=None):
        self.channel.queue_declare(queue, durable=True, arguments=arguments)

    def publish(self, key, body=b"", exchange="", **properties):
        self.channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties))

    def count(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def take(self, queue):
        return self.channel.basic_get(queue, auto_ack=True)


@pytest.fixture
def old(rabbit, request):
    side = Side(rabbit, request.node.name.replace("[", "_").rstrip("]"))
    yield side
    rabbit.request("DELETE", f"/vhosts/{side.vhost}")


@pytest.fixture
def new(broker, old):
    return Side(broker, old.vhost)


@pytest.fixture(params=["there", "back"])
def sides(old, new, request):
    return (old, new) if request.param == "there" else (new, old)


def weirmq(*words):
    done = subprocess.run([WEIRMQ, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120)
    print(done.stdout)
    return done.returncode, done.stdout


def shovel(source, target, queue=None, login=None):
    ends = ["--from", source.server.url(source.vhost), "--to", target.server.url(target.vhost, login)]
    if queue:
        return weirmq("shovel", *ends, "--from-queue", queue, "--to-queue", queue, "--until-empty")
    return weirmq("shovel", *ends, "--all-queues", "--from-api", source.server.http)


def migrate(source, target, *flags):
    return weirmq("migrate", "--from", source.server.http, "--to", target.server.http, "--vhost", source.vhost, *flags)


@pytest.mark.parametrize("queue", [None, "wait"])
def test_a_wait_queue_still_dead_letters_by_each_messages_own_key(sides, queue):
    source, target = sides
    for side, ttl_ms in [(source, 3_600_000), (target, 100)]:
        side.declare("work")
        side.declare("wait", {"x-message-ttl": ttl_ms, "x-dead-letter-exchange": ""})
    source.channel.queue_bind("wait", "amq.fanout")
    for _ in range(100):
        source.publish("work", exchange="amq.fanout")
    assert shovel(source, target, queue)[0] == 0
    eventually(lambda: target.count("work") == 100)


def test_bytes_that_are_not_text_pass_through_a_quorum_queue(sides):
    source, target = sides
    for side in sides:
        side.declare("q", QUORUM)
    for number in range(101):
        source.publish("q", b"%d" % number, correlation_id=BINARY if number == 2 else None)
    assert shovel(source, target)[0] == 0
    moved = [target.take("q") for _ in range(101)]
    assert [int(body) for _, _, body in moved] == list(range(101))
    assert (moved[2][1].correlation_id, source.count("q"), target.count("q")) == (BINARY, 0, 0)


def test_cc_makes_no_copies(sides):
    source, target = sides
    for side in sides:
        for queue in "abc":
            side.declare(queue)
    source.publish("a", headers={"CC": ["b", "c"]})
    assert shovel(source, target)[0] == 0
    assert [target.count(queue) for queue in "abc"] == [1, 1, 1]
    method, properties, _ = target.take("c")
    assert (method.routing_key, properties.headers) == ("a", {"CC": ["b", "c"]})


@pytest.mark.parametrize(("tags", "user_id", "headers"), [("impersonator", "guest", None), ("", None, "guest")])
def test_another_users_message_is_moved_once(sides, tags, user_id, headers):
    source, target = sides
    target.server.add_user("mover", tags, target.vhost)
    for side in sides:
        side.declare("q", {**QUORUM, "x-delivery-limit": 0})
    for claimed in [None, "guest", None]:
        source.publish("q", user_id=claimed)
    assert shovel(source, target, login="mover:secret")[0] == 0
    assert (source.count("q"), target.count("q")) == (0, 3)
    properties = [target.take("q")[1] for _ in range(3)][1]
    assert (properties.user_id, (properties.headers or {}).get("x-original-user-id")) == (user_id, headers)


def test_nothing_is_taken_for_a_target_that_is_missing_forbidden_or_full(sides):
    source, target = sides
    target.server.add_user("reader", "", target.vhost, rights=("", "", ".*"))
    source.declare("q", {**QUORUM, "x-delivery-limit": 0, "x-max-length": 1})
    source.publish("q", b"kept")
    runs = [shovel(source, target, "q")]
    target.declare("q", {"x-max-length": 1})
    runs.append(shovel(source, target, "q", login="reader:secret"))
    target.publish("q", b"own")
    runs.append(shovel(source, target))
    for (status, printed), cause in zip(runs, ["no queue 'q'", "ACCESS_REFUSED", "is full"], strict=True):
        assert status == 1 and cause in printed
    assert (source.take("q")[2], target.take("q")[2]) == (b"kept", b"own")


def test_no_number_of_runs_takes_a_refused_message_to_its_limit(old, new):
    old.declare("q", {**QUORUM, "x-delivery-limit": 1})
    old.channel.queue_bind("q", "amq.fanout")
    old.publish("key", b"too large", exchange="amq.fanout")
    new.declare("q", {"x-max-length-bytes": 5})
    for _ in range(5):
        eventually(lambda: old.count("q") == 1)
        assert shovel(old, new, "q")[0] == 1
    method, _, body = eventually(lambda: old.count("q") == 1 and old.take("q"))
    assert (method.routing_key, body) == ("key", b"too large")


def test_a_single_active_consumer_queue_moves_and_an_auto_delete_one_survives(old, new):
    for side in (old, new):
        side.declare("single", {**QUORUM, "x-single-active-consumer": True})
        side.channel.queue_declare("temporary", durable=True, auto_delete=True)
    for _ in range(20):
        old.publish("single")
        old.publish("temporary")
    assert shovel(old, new)[0] == 0
    assert [(old.count(queue), new.count(queue)) for queue in ["single", "temporary"]] == [(0, 20)] * 2


def test_a_dry_run_names_what_weirmq_lacks(old, new):
    old.declare("log", STREAM)
    old.channel.exchange_declare("random", "x-local-random", durable=True)
    status, printed = migrate(old, new, "--dry-run")
    assert status == 0 and "exchange 'random'" in printed and "queue 'log'" not in printed
    assert new.server.get(f"/queues/{new.vhost}") == []


def test_a_stream_is_copied_once_through_a_kill_there_and_back(old, new):
    def append(side, bodies):
        channel = side.server.channel(side.vhost)
        for body in bodies:
            properties = pika.BasicProperties(message_id=body, headers={"kept": body})
            channel.basic_publish("amq.fanout", f"key.{body}", body, properties)
        channel.connection.close()

    def read(side):
        channel = side.server.channel(side.vhost)
        channel.basic_qos(prefetch_count=5000)
        reader = channel.consume("log", arguments={"x-stream-offset": "first"}, inactivity_timeout=1)
        messages = list(takewhile(lambda message: message[0], reader))
        channel.connection.close()
        for method, properties, body in messages:
            assert body.decode() == properties.message_id == properties.headers["kept"] == method.routing_key[4:]
        return [body.decode() for *_, body in messages]

    def copy_until_killed(source, target):
        ends = ["--from", source.server.url(source.vhost), "--to", target.server.url(target.vhost)]
        command = [WEIRMQ, "shovel", *ends, "--from-stream", "log", "--to-queue", "log", "--rate", "100/s"]
        channel = target.server.channel(target.vhost)
        channel.basic_qos(prefetch_count=10)
        channel.basic_consume("log", lambda *_: seen.append(True))
        with subprocess.Popen(command) as process:
            try:
                eventually(lambda: channel.connection.sleep(0.01) or len(seen) == 10)
            finally:
                process.kill()
        seen.clear()
        channel.connection.close()

    seen, there, more, back = [], ["0", "1"], [f"m{n}" for n in range(200)], [f"b{n}" for n in range(200)]
    old.declare("log", {**STREAM, "x-max-age": "7D"})
    old.channel.queue_bind("log", "amq.fanout")
    append(old, there)
    assert migrate(old, new, "--once")[0] == 0
    assert new.server.get(f"/queues/{new.vhost}/log")["arguments"] == {**STREAM, "x-max-age": "7D"}
    append(old, more)
    copy_until_killed(old, new)
    assert shovel(old, new)[0] == 0

    new.declare("fresh", {**STREAM, "x-max-length-bytes": 10**9})
    new.publish("fresh")
    append(new, back)
    copy_until_killed(new, old)
    assert migrate(new, old, "--once")[0] == 0
    assert old.server.get(f"/queues/{old.vhost}/fresh")["type"] == "stream"
    status, printed = shovel(old, new)
    assert status == 0 and "moved 0 messages" in printed
    assert read(old) == read(new) == there + more + back


def test_a_message_that_a_client_has_not_acknowledged_counts_as_left(old, new):
    old.declare("q")
    old.publish("q")
    assert old.channel.basic_get("q")[0]
    status, printed = migrate(old, new, "--once")
    assert status == 1 and "its consumers hold them" in printed and "1 client is connected" in printed


def test_going_back_names_what_rabbitmq_cannot_take(old, new):
    new.server.add_user("fresh", "", new.vhost)
    new.declare("q", {"x-delivery-limit": 3, "x-rate-limit": 100})
    new.channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
    new.channel.queue_bind("q", "later")
    policy = {"pattern": "^q$", "definition": {"max-in-flight": 5, "max-length": 9}}
    new.server.request("PUT", f"/policies/{new.vhost}/p", policy)
    new.publish("q")
    new.channel.connection.close()
    status, printed = migrate(new, old)
    assert status == 0 and old.count("q") == 1
    for words in [
        "'fresh': set a new password",
        "left out x-delivery-limit",
        "act on x-rate-limit",
        "lacks the plugin",
    ]:
        assert words in printed
    assert old.server.get(f"/policies/{old.vhost}/p")["definition"] == {"max-length": 9}


def test_going_back_displaces_nothing_at_a_limit_in_bytes(old, new):
    for side in (old, new):
        for queue, limit in [("tight", 15), ("roomy", 20)]:
            side.declare(queue, {"x-max-length-bytes": limit})
            side.publish(queue, b"ten bytes!")
    new.channel.connection.close()
    status, printed = migrate(new, old, "--once")
    assert status == 1 and "past its max-length-bytes" in printed
    assert [old.count("tight"), old.count("roomy"), new.server.get(f"/queues/{new.vhost}/tight")["messages"]] == [
        1,
        2,
        1,
    ]
