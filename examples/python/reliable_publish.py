"""Publish reliably with asynchronous confirms, and drop the duplicates that resending causes."""

from collections import deque
from typing import Any

import pika
from demo import AMQP_URL, Demo, main, persistent
from pika.channel import Channel
from pika.spec import Basic

EVENTS = [f"event-{number}" for number in range(500)]
WINDOW = 100


class Attempt:
    """Publishes over one connection, with up to WINDOW messages unconfirmed."""

    def __init__(self, queue: str, events: list[str], break_after: int | None) -> None:
        self.queue = queue
        self.unsent = deque(events)
        self.unconfirmed: dict[int, str] = {}
        self.sent = 0
        self.break_after = break_after
        self.connection = pika.SelectConnection(pika.URLParameters(AMQP_URL), self.on_open, self.on_end, self.on_end)

    def run(self) -> list[str]:
        """Returns the events that must be sent again."""
        self.connection.ioloop.start()
        return [*self.unconfirmed.values(), *self.unsent]

    def on_open(self, _: object) -> None:
        self.connection.channel(on_open_callback=self.on_channel)

    def on_end(self, *_: object) -> None:
        self.connection.ioloop.stop()

    def on_channel(self, channel: Channel) -> None:
        self.channel = channel
        channel.add_on_close_callback(lambda *_: self.close())
        channel.confirm_delivery(self.on_confirm, lambda _: self.fill_window())

    def on_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        if isinstance(frame.method, Basic.Nack) or (self.break_after is not None and last >= self.break_after):
            self.close()
        if self.channel.is_open:
            for tag in [tag for tag in self.unconfirmed if tag <= last] if frame.method.multiple else [last]:
                del self.unconfirmed[tag]
            self.fill_window()

    def fill_window(self) -> None:
        while self.unsent and len(self.unconfirmed) < WINDOW:
            event = self.unsent.popleft()
            self.sent += 1
            self.unconfirmed[self.sent] = event
            # The id belongs to the event, so a resend carries the same one.
            self.channel.basic_publish("", self.queue, event, persistent(message_id=event))
        if not self.unconfirmed:
            self.close()

    def close(self) -> None:
        if self.connection.is_open:
            self.connection.close()


def publish_all(queue: str) -> None:
    remaining = Attempt(queue, EVENTS, break_after=200).run()  # this connection is lost with confirms on their way
    for _ in range(5):
        if remaining:
            remaining = Attempt(queue, remaining, break_after=None).run()
    assert not remaining, "the broker stayed away"


def usual_way(demo: Demo) -> None:
    events = demo.queue("events")
    publish_all(events)
    stored = demo.count(events)
    assert stored > len(EVENTS)

    handled: dict[str | None, str] = {}  # every consumer needs this, in a store that they share
    for message in demo.take(events, stored):
        handled.setdefault(message.properties.message_id, message.text)
    assert list(handled.values()) == EVENTS


def weirmq_way(demo: Demo) -> None:
    events = demo.queue("events", {"x-message-deduplication": True, "x-deduplicate-by": "message-id"})
    publish_all(events)
    assert [message.text for message in demo.take(events, demo.count(events))] == EVENTS


if __name__ == "__main__":
    main(usual_way, weirmq_way)
