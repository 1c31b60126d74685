"""Call a partner that allows 10 requests a second and 3 at once, however many workers run."""

import time
from collections.abc import Callable

from demo import Demo, main
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic

CALLS = 15
WORKERS = 5


class Partner:
    """Stands in for the partner's API, and checks both of its rules."""

    def __init__(self, demo: Demo) -> None:
        self.demo = demo
        self.opened = time.monotonic()
        self.started = 0
        self.finished = 0

    def call(self, then: Callable[[], None]) -> None:
        assert self.started - self.finished < 3, "more than 3 at once"
        assert self.started <= 10 * (time.monotonic() - self.opened), "more than 10 a second"
        self.started += 1

        def answer() -> None:
            self.finished += 1
            then()

        self.demo.connection.call_later(0.01 if self.started < 10 else 0.5, answer)


def check_calls(demo: Demo, queue: str, pause: Callable[[], float]) -> None:
    partner = Partner(demo)

    def on_message(channel: BlockingChannel, method: Basic.Deliver, *_: object) -> None:
        tag = method.delivery_tag or 0
        demo.connection.call_later(pause(), lambda: partner.call(lambda: channel.basic_ack(tag)))

    for number in range(CALLS):
        demo.send(queue, f"sms {number}")
    for _ in range(WORKERS):
        worker = demo.open_channel()
        worker.basic_qos(prefetch_count=3)
        worker.basic_consume(queue, on_message)
    demo.run_until(lambda: partner.finished == CALLS)


def usual_way(demo: Demo) -> None:
    # One worker is active and the others stand by. Its prefetch is the cap, and it keeps the pace itself.
    calls = demo.queue("partner", {"x-single-active-consumer": True})
    next_turn = 0.0

    def pause() -> float:
        nonlocal next_turn
        now = time.monotonic()
        turn = max(next_turn, now)
        next_turn = turn + 0.1
        return turn - now

    check_calls(demo, calls, pause)


def weirmq_way(demo: Demo) -> None:
    calls = demo.queue("partner", {"x-rate-limit": 10, "x-max-in-flight": 3})
    check_calls(demo, calls, pause=lambda: 0)


if __name__ == "__main__":
    main(usual_way, weirmq_way)
