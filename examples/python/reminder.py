"""A reminder at a given time, and a periodic sync that neither drifts nor doubles after a crash."""

import time
from collections.abc import Callable

from demo import Demo, dead_letter_to, main

PERIOD_MS = 300


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def next_tick(after_ms: int) -> int:
    """Ticks are multiples of the period, so a late run does not move later ones. Missed ones are skipped."""
    return (max(after_ms, now_ms()) // PERIOD_MS + 1) * PERIOD_MS


def check_reminder(demo: Demo, queue: str, send_at: Callable[[str, int, str], None]) -> None:
    due_ms = now_ms() + 500
    send_at(queue, due_ms + 2000, "later")
    send_at(queue, due_ms, "dentist")
    assert demo.take(queue, 1)[0].text == "dentist"
    assert now_ms() >= due_ms


def check_sync(demo: Demo, queue: str, schedule: Callable[[int], None], skip_finished: bool) -> None:
    synced: list[int] = []
    crashed = False
    schedule(next_tick(0))
    while len(synced) < 5:
        message = next(demo.receive(queue))
        tick = int(message.text)
        if not (skip_finished and tick in synced):
            schedule(next_tick(tick))
            if len(synced) == 1 and not crashed:
                crashed = True  # at the worst moment: the next tick is scheduled, and this one not acknowledged
                demo.channel.close()
                demo.channel = demo.open_channel()
                continue
            assert now_ms() >= tick
            synced.append(tick)
        demo.channel.basic_ack(message.tag)
    assert len(set(synced)) == 5, f"a tick ran twice: {synced}"


def usual_way(demo: Demo) -> None:
    def send_at(queue: str, due_ms: int, text: str) -> None:
        # Only the head of a queue expires, so each delay needs a wait queue of its own.
        delay = max(due_ms - now_ms(), 0) + 1
        arguments = {"x-message-ttl": delay, "x-expires": delay + 60_000, **dead_letter_to(queue)}
        demo.send(demo.queue(f"{queue}.wait.{delay}", arguments), text)

    check_reminder(demo, demo.queue("reminders"), send_at)

    # A crash leaves two copies of the next tick, so finished ticks are recorded: in a database, in real life.
    ticks = demo.queue("ticks")
    check_sync(demo, ticks, lambda tick: send_at(ticks, tick, str(tick)), skip_finished=True)


def weirmq_way(demo: Demo) -> None:
    def send_at(queue: str, due_ms: int, text: str) -> None:
        demo.send(queue, text, headers={"x-opt-delivery-time": due_ms})

    check_reminder(demo, demo.queue("reminders"), send_at)

    # Scheduling the same id again replaces the pending tick, so there is never a second one.
    ticks = demo.queue("ticks")

    def schedule(tick: int) -> None:
        demo.send(ticks, str(tick), headers={"x-opt-delivery-time": tick, "x-schedule-id": ticks})

    check_sync(demo, ticks, schedule, skip_finished=False)


if __name__ == "__main__":
    main(usual_way, weirmq_way)
