"""Keep each device's positions in order across many workers, and drop one that is older than the last handled."""

import random
from typing import cast

from demo import Demo, main, persistent
from pika import BasicProperties
from pika.adapters.blocking_connection import BlockingChannel
from pika.exchange_type import ExchangeType
from pika.spec import Basic

DEVICES = [f"truck-{number}" for number in range(8)]
FIX_TIMES = [1, 2, 3, 5, 4, 6, 7]  # 4 left the device late
WORKERS = 4


def check_tracks(demo: Demo, exchange: str, queues: list[str], prefetch: int) -> None:
    tracks: dict[str, list[int]] = {device: [] for device in DEVICES}  # in real life, a database

    def on_message(channel: BlockingChannel, method: Basic.Deliver, _: BasicProperties, body: bytes) -> None:
        def handle() -> None:
            assert method.routing_key and method.delivery_tag
            track, fix_time = tracks[method.routing_key], int(body)
            if not track or fix_time > track[-1]:
                track.append(fix_time)
            channel.basic_ack(method.delivery_tag)

        demo.connection.call_later(random.uniform(0, 0.02), handle)  # work takes a varying time

    for device in DEVICES:
        for fix_time in FIX_TIMES:
            demo.channel.basic_publish(exchange, device, str(fix_time), persistent(), mandatory=True)
    for queue in queues:
        worker = demo.open_channel()
        worker.basic_qos(prefetch_count=prefetch)
        worker.basic_consume(queue, on_message)
    demo.run_until(lambda: all(7 in track for track in tracks.values()))
    assert all(track == [1, 2, 3, 5, 6, 7] for track in tracks.values()), tracks


def usual_way(demo: Demo) -> None:
    # A fixed number of queues, each handled one message at a time. A slow device holds up its whole queue.
    exchange = demo.name("positions")
    # pika takes any type's name, and its stubs know only the standard four.
    demo.channel.exchange_declare(exchange, cast(ExchangeType, "x-consistent-hash"), durable=True)
    queues = [demo.queue(f"positions.{n}", {"x-single-active-consumer": True}) for n in range(WORKERS)]
    for queue in queues:
        demo.channel.queue_bind(queue, exchange, "1")
    check_tracks(demo, exchange, queues, prefetch=1)


def weirmq_way(demo: Demo) -> None:
    exchange = demo.name("positions")
    demo.channel.exchange_declare(exchange, ExchangeType("fanout"), durable=True)
    queue = demo.queue("positions", {"x-ordering-key": "routing-key"})
    demo.channel.queue_bind(queue, exchange)
    check_tracks(demo, exchange, [queue] * WORKERS, prefetch=50)


if __name__ == "__main__":
    main(usual_way, weirmq_way)
