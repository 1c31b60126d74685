"""pika, unchanged."""

import time
from datetime import datetime
from decimal import Decimal

import pika
import pytest
from conftest import Broker, eventually


def take(channel, queue):
    return eventually(lambda: (got := channel.basic_get(queue, auto_ack=True))[0] and got)


def test_every_header_type_arrives_as_it_was_sent(broker):
    headers = {"text": "é", "big": 2**40, "bytes": b"\xff", "when": datetime(2030, 1, 1), "price": Decimal("1.99")}
    channel = broker.channel()
    channel.queue_declare("q")
    channel.basic_publish("", "q", b"", pika.BasicProperties(headers={**headers, "nested": [headers, None]}))
    assert take(channel, "q")[1].headers == {**headers, "nested": [headers, None]}


def test_a_retry_loop_that_republishes_keeps_counting_its_deaths(broker):
    channel = broker.channel()
    channel.queue_declare("work")
    arguments = {"x-message-ttl": 10, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"}
    channel.queue_declare("wait", arguments=arguments)
    properties = pika.BasicProperties()
    for count in (1, 2, 3):
        channel.basic_publish("", "wait", b"", properties)
        properties = take(channel, "work")[1]
        assert [(death["queue"], death["count"]) for death in properties.headers["x-death"]] == [("wait", count)]


def test_returns_nacks_and_errors_become_pikas_exceptions(broker):
    channel = broker.channel()
    channel.queue_declare("full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("", "nowhere", b"", mandatory=True)
    with pytest.raises(pika.exceptions.NackError):
        channel.basic_publish("", "full", b"")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="NOT_FOUND - no exchange 'missing'"):
        channel.basic_publish("missing", "", b"")


def test_a_blocked_connection_outlives_its_heartbeats(tmp_path):
    broker = Broker(tmp_path, "vm_memory_high_watermark.relative=0")
    try:
        connection = pika.BlockingConnection(pika.URLParameters(broker.amqp + "?heartbeat=1"))
        connection.channel().basic_publish("", "q", b"")
        time.sleep(4)
        assert [found["state"] for found in broker.get("/connections")] == ["blocked"]
    finally:
        broker.kill()
