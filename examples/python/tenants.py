"""Serve every tenant in turn, so that one with a long backlog delays nobody else."""

from collections.abc import Callable

from demo import Demo, main
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic

BACKLOG = 40


def check_turns(demo: Demo, queues: list[str], send: Callable[[str], None]) -> None:
    for _ in range(BACKLOG):
        send("noisy")
    send("quiet")
    served: list[bytes] = []

    def on_message(channel: BlockingChannel, method: Basic.Deliver, _: object, tenant: bytes) -> None:
        served.append(tenant)
        channel.basic_ack(method.delivery_tag or 0)

    demo.channel.basic_qos(prefetch_count=1)
    for queue in queues:
        demo.channel.basic_consume(queue, on_message)
    demo.run_until(lambda: b"quiet" in served)
    assert served.index(b"quiet") <= 2, served


def usual_way(demo: Demo) -> None:
    # A queue for each tenant. Every worker has to learn of every new one.
    queues = {tenant: demo.queue(f"calls.{tenant}") for tenant in ["noisy", "quiet"]}
    check_turns(demo, list(queues.values()), lambda tenant: demo.send(queues[tenant], tenant))


def weirmq_way(demo: Demo) -> None:
    limits = {"x-key-rate-limit": 10, "x-key-max-in-flight": 2, "x-rate-limit": 30}
    calls = demo.queue("calls", {"x-fairness-key": "header:tenant", **limits})
    check_turns(demo, [calls], lambda tenant: demo.send(calls, tenant, headers={"tenant": tenant}))


if __name__ == "__main__":
    main(usual_way, weirmq_way)
