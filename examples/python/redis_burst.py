"""Buffer a burst in Redis, and feed it in at a steady pace."""

import os
import subprocess
import time
from collections.abc import Callable

from demo import AMQP_URL, WEIRMQ, Demo, main
from redis import Redis

REDIS_URL = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379")
CLICKS = [f"click {number}" for number in range(30)]
PER_SECOND = 50


def check_feed(demo: Demo, feed: Callable[[Redis, str, str], None]) -> None:
    redis, burst, queue = Redis.from_url(REDIS_URL, decode_responses=True), demo.name("burst"), demo.queue("clicks")
    redis.rpush(burst, *CLICKS)
    started = time.monotonic()
    feed(redis, burst, queue)
    assert time.monotonic() - started >= (len(CLICKS) - 1) / PER_SECOND
    assert [click.text for click in demo.take(queue, len(CLICKS))] == CLICKS
    assert redis.llen(burst) == 0


def usual_way(demo: Demo) -> None:
    def relay(redis: Redis, burst: str, queue: str) -> None:
        # Pop only after the confirm, or a crash loses the item. That is safe with one relay only.
        while (click := redis.lindex(burst, 0)) is not None:
            demo.send(queue, str(click))
            redis.lpop(burst)
            time.sleep(1 / PER_SECOND)

    check_feed(demo, relay)


def weirmq_way(demo: Demo) -> None:
    def shovel(_: Redis, burst: str, queue: str) -> None:
        ends = ["--from", REDIS_URL, "--from-list", burst, "--to", AMQP_URL, "--to-queue", queue]
        subprocess.run([WEIRMQ, "shovel", *ends, "--rate", f"{PER_SECOND}/s", "--until-empty"], check=True)

    check_feed(demo, shovel)


if __name__ == "__main__":
    main(usual_way, weirmq_way)
