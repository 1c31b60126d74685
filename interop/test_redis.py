"""The shovel's Redis sources, against a real Redis."""

import subprocess
import time

from conftest import WEIRMQ, eventually, free_port
from redis import Redis


def shovel(redis, broker, *flags):
    return [WEIRMQ, "shovel", "--from", redis.url, "--to", broker.amqp, *flags]


def bodies(broker):
    return [message["payload"] for message in broker.get("/queues/%2F/q/messages?limit=1000")["items"]]


def test_a_shovel_killed_again_and_again_loses_nothing(redis, broker):
    items = [str(number) for number in range(500)]
    redis.rpush("list", *items)
    broker.channel().queue_declare("q", durable=True)
    command = shovel(redis, broker, "--from-list", "list", "--to-queue", "q")
    for moved in (20, 60, 100):
        running = subprocess.Popen([*command, "--rate", "50/s"])
        eventually(lambda moved=moved: len(bodies(broker)) >= moved)
        running.kill()
        running.wait()
    subprocess.run([*command, "--until-empty"], check=True)
    assert list(dict.fromkeys(bodies(broker))) == items
    assert redis.keys() == []
    assert broker.get("/queues/%2F/q/messages")["items"][0]["properties"]["delivery_mode"] == 2


def test_a_list_can_be_taken_from_the_right(redis, broker):
    redis.rpush("list", "a", "b", "c")
    broker.channel().queue_declare("q", durable=True)
    flags = ["--from-list", "list", "--from-right", "--to-queue", "q", "--until-empty"]
    subprocess.run(shovel(redis, broker, *flags), check=True)
    assert bodies(broker) == ["c", "b", "a"]


def test_members_of_a_sorted_set_move_when_they_are_due(redis, broker):
    due = time.time() + 1.5
    redis.zadd("set", {"far": (due + 3600) * 1000, "soon": due * 1000, "past": 0})
    broker.channel().queue_declare("q", durable=True)
    running = subprocess.Popen(shovel(redis, broker, "--from-zset", "set", "--milliseconds", "--to-queue", "q"))
    try:
        eventually(lambda: bodies(broker) == ["past", "soon"] and redis.zrange("set", 0, -1) == ["far"])
        assert time.time() >= due
    finally:
        running.kill()
        running.wait()


def test_an_unroutable_item_stays_in_redis(redis, broker):
    redis.rpush("list", "a", "b")
    flags = ["--from-list", "list", "--to-queue", "nowhere", "--until-empty"]
    assert subprocess.run(shovel(redis, broker, *flags)).returncode == 1
    assert redis.lrange("list", 0, -1) == ["a", "b"]


def test_tls_with_a_client_certificate_needs_no_system_roots(broker, tmp_path):
    new_key = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, more in [("ca", []), ("own", [*leaf, "-addext", "subjectAltName=IP:127.0.0.1"])]:
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*new_key, *files, *more], cwd=tmp_path, check=True, capture_output=True)
    port = free_port()
    flags = f"--bind 127.0.0.1 --port 0 --tls-port {port} --unixsocket redis.sock --tls-ca-cert-file ca.pem"
    flags += " --tls-cert-file own.pem --tls-key-file own.key"
    with subprocess.Popen(["redis-server", *flags.split(), "--save", ""], cwd=tmp_path) as server:
        try:
            eventually((tmp_path / "redis.sock").exists)
            Redis(unix_socket_path=str(tmp_path / "redis.sock")).rpush("list", "secret")
            broker.channel().queue_declare("q", durable=True)
            words = f"shovel --from rediss://127.0.0.1:{port} --from-list list --to {broker.amqp} --to-queue q"
            command = [WEIRMQ, *words.split(), "--until-empty", "--ca-file", "ca.pem"]
            where = {"cwd": tmp_path, "env": {"SSL_CERT_FILE": "none", "SSL_CERT_DIR": "none"}}
            assert subprocess.run(command, **where).returncode == 1
            subprocess.run([*command, "--cert-file", "own.pem", "--key-file", "own.key"], check=True, **where)
        finally:
            server.kill()
    assert bodies(broker) == ["secret"]
