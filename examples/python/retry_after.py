"""Obey a partner's "429, Retry-After", without spending the message's attempts."""

import time
from collections.abc import Callable

from demo import Demo, Received, dead_letter_to, main, persistent

RETRY_AFTER_MS = 200
REFUSALS = 2


def check_waits(demo: Demo, calls: str, retry_after: Callable[[Received], None]) -> None:
    demo.send(calls, "sms 1")
    began, deliveries = time.monotonic(), demo.receive(calls)
    for _ in range(REFUSALS):
        retry_after(next(deliveries))
    demo.channel.basic_ack(next(deliveries).tag)
    assert (time.monotonic() - began) * 1000 > REFUSALS * (RETRY_AFTER_MS - 1)


def usual_way(demo: Demo) -> None:
    # A copy waits in a queue for that delay. The other messages go on calling the partner.
    calls = demo.queue("calls")
    waiting = demo.queue(f"calls.wait.{RETRY_AFTER_MS}", {"x-message-ttl": RETRY_AFTER_MS, **dead_letter_to(calls)})

    def retry_after(call: Received) -> None:
        demo.send(waiting, call.text)
        demo.channel.basic_ack(call.tag)

    check_waits(demo, calls, retry_after)


def weirmq_way(demo: Demo) -> None:
    calls = demo.queue("calls", {"x-delivery-limit": 1})

    def retry_after(call: Received) -> None:
        # On the channel that holds the delivery, and before the return. The routing key is message, key or queue.
        headers = {"x-delivery-tag": call.tag, "x-retry-after": RETRY_AFTER_MS}
        demo.channel.basic_publish("amq.retry-after", "queue", b"", persistent(headers=headers))
        demo.channel.basic_nack(call.tag, requeue=True)

    check_waits(demo, calls, retry_after)


if __name__ == "__main__":
    main(usual_way, weirmq_way)
