"""Keep events in a stream, and process some of them again after a bug."""

from itertools import islice

from demo import Demo, main, weirmq

EVENTS = [f"event {number}" for number in range(6)]
FIRST_BAD, LAST_BAD = 2, 4


def history(demo: Demo) -> str:
    stream = demo.queue("events", {"x-queue-type": "stream", "x-max-age": "7D"})
    for event in EVENTS:
        demo.send(stream, event)
    return stream


def usual_way(demo: Demo) -> None:
    # A second program reads from an offset, or from a time such as "1D", and has to stop by itself.
    stream, again = history(demo), []
    demo.channel.basic_qos(prefetch_count=100)
    reader = demo.channel.consume(stream, arguments={"x-stream-offset": FIRST_BAD})
    for method, _, body in islice(reader, LAST_BAD - FIRST_BAD + 1):
        assert method and body
        again.append(body.decode())
        demo.channel.basic_ack(method.delivery_tag or 0)
    assert again == EVENTS[FIRST_BAD : LAST_BAD + 1]


def weirmq_way(demo: Demo) -> None:
    # The broker copies the range to the queue of the mended workers. --since and --until take times.
    stream, work = history(demo), demo.queue("work")
    weirmq("queues", "replay", stream, "--to", work, f"--from-offset={FIRST_BAD}", f"--to-offset={LAST_BAD}")
    assert [event.text for event in demo.take(work, 3)] == EVENTS[FIRST_BAD : LAST_BAD + 1]
    assert demo.count(stream) == len(EVENTS)


if __name__ == "__main__":
    main(usual_way, weirmq_way)
