"""Retry with backoff, park what still fails, and replay it."""

import subprocess
import time
from collections.abc import Callable
from itertools import islice, pairwise

from demo import WEIRMQ, Demo, Received, dead_letter_to, main

WAITS_MS = [100, 200, 400]


def check_retries(demo: Demo, jobs: str, parked: str, fail: Callable[[Received], None]) -> None:
    demo.send(jobs, "invoice 7")
    attempts = []
    for job in islice(demo.receive(jobs), len(WAITS_MS) + 1):
        attempts.append(time.monotonic())
        fail(job)
    gaps_ms = [(later - earlier) * 1000 for earlier, later in pairwise(attempts)]
    assert all(gap > wait - 1 for gap, wait in zip(gaps_ms, WAITS_MS, strict=True)), gaps_ms
    demo.run_until(lambda: demo.count(parked) == 1)


def usual_way(demo: Demo) -> None:
    jobs, parked = demo.queue("jobs"), demo.queue("jobs.parked")
    waits = [demo.queue(f"jobs.wait.{ms}", {"x-message-ttl": ms, **dead_letter_to(jobs)}) for ms in WAITS_MS]

    def fail(job: Received) -> None:
        failures = job.header("failures") or 0
        demo.send([*waits, parked][failures], job.text, headers={"failures": failures + 1})
        demo.channel.basic_ack(job.tag)

    check_retries(demo, jobs, parked, fail)

    for job in islice(demo.receive(parked), demo.count(parked)):
        demo.send(jobs, job.text)
        demo.channel.basic_ack(job.tag)
    assert demo.take(jobs, 1)[0].text == "invoice 7"


def weirmq_way(demo: Demo) -> None:
    parked = demo.queue("jobs.parked")
    backoff = {"x-delayed-retry-min": 100, "x-delayed-retry-multiplier": 2, "x-delivery-limit": 3}
    jobs = demo.queue("jobs", {**backoff, **dead_letter_to(parked)})

    check_retries(demo, jobs, parked, lambda job: demo.channel.basic_nack(job.tag, requeue=True))

    subprocess.run([WEIRMQ, "queues", "replay", parked, "--yes"], check=True)
    assert demo.take(jobs, 1)[0].text == "invoice 7"


if __name__ == "__main__":
    main(usual_way, weirmq_way)
