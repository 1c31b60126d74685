"""What the recipes share: a connection, throwaway names, and running both ways of a recipe."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pika
from pika.adapters.blocking_connection import BlockingChannel

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
WEIRMQ = os.environ.get("WEIRMQ_BIN", "weirmq")
PATIENCE_SECONDS = 30


@dataclass
class Received:
    tag: int
    text: str
    properties: pika.BasicProperties

    def header(self, name: str) -> Any:
        return (self.properties.headers or {}).get(name)


def persistent(**properties: Any) -> pika.BasicProperties:
    return pika.BasicProperties(delivery_mode=2, **properties)


def dead_letter_to(queue: str) -> dict[str, Any]:
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def weirmq(*words: str) -> str:
    """Runs the command line, and returns what it prints."""
    return subprocess.run([WEIRMQ, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


class Demo:
    """One connection. Its names are unique to the run, and what they name is deleted afterwards."""

    def __init__(self) -> None:
        self.connection = pika.BlockingConnection(pika.URLParameters(AMQP_URL))
        self.channel = self.open_channel()
        self._suffix = uuid.uuid4().hex[:8]
        self._names: set[str] = set()

    def open_channel(self) -> BlockingChannel:
        channel = self.connection.channel()
        channel.confirm_delivery()
        return channel

    def name(self, stem: str) -> str:
        name = f"{stem}.{self._suffix}"
        self._names.add(name)
        return name

    def queue(self, stem: str, arguments: dict[str, Any] | None = None) -> str:
        name = self.name(stem)
        self.channel.queue_declare(name, durable=True, arguments=arguments)
        return name

    def send(self, queue: str, text: str, **properties: Any) -> None:
        """Returns once the broker has confirmed; raises if the message is returned or refused."""
        self.channel.basic_publish("", queue, text, persistent(**properties), mandatory=True)

    def count(self, queue: str) -> int:
        return self.channel.queue_declare(queue, passive=True).method.message_count or 0

    def receive(self, queue: str) -> Iterator[Received]:
        """Yields messages for the caller to settle on `self.channel`."""
        self.channel.cancel()
        for method, properties, body in self.channel.consume(queue, inactivity_timeout=PATIENCE_SECONDS):
            assert method and properties and body is not None, f"nothing arrived on {queue}"
            yield Received(method.delivery_tag or 0, body.decode(), properties)

    def take(self, queue: str, count: int) -> list[Received]:
        """Receives and acknowledges this many messages."""
        messages = [message for _, message in zip(range(count), self.receive(queue), strict=False)]
        self.channel.basic_ack(messages[-1].tag, multiple=True)
        return messages

    def run_until(self, finished: Callable[[], bool]) -> None:
        """Runs consumer callbacks and timers."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not finished():
            assert time.monotonic() < deadline, "the recipe did not finish"
            self.connection.sleep(0.01)

    def close(self) -> None:
        channel = self.connection.channel()
        for name in self._names:
            channel.queue_delete(name)
            channel.exchange_delete(name)
        self.connection.close()


def main(usual_way: Callable[[Demo], None], weirmq_way: Callable[[Demo], None]) -> None:
    """Runs both ways, or the one named on the command line."""
    ways = {"usual": usual_way, "weirmq": weirmq_way}
    for way in sys.argv[1:] or ways:
        if way not in ways:
            sys.exit(f"usage: {sys.argv[0]} [usual | weirmq]")
        demo = Demo()
        try:
            ways[way](demo)
        finally:
            demo.close()
        print(f"{os.path.basename(sys.argv[0])}, {way} way: ok")
