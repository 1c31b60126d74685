"""A job of 45 minutes: keep the connection alive meanwhile, and survive the worker's crash."""

import time
from concurrent.futures import ThreadPoolExecutor

import pika
from demo import AMQP_URL, Demo, dead_letter_to, main

JOB_SECONDS = 0.3  # 45 * 60 in real life
# The default is 30 minutes, after which the broker closes the channel and delivers the job again.
TIMEOUT = {"x-consumer-timeout": 60 * 60 * 1000}


def crash_while_working(jobs: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(AMQP_URL)) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=1)
        assert next(channel.consume(jobs))[2]
        connection.close()


def work(demo: Demo, jobs: str) -> str:
    # The timeout runs from the delivery, so a job must not wait in the prefetch behind another.
    demo.channel.basic_qos(prefetch_count=1)
    job = next(demo.receive(jobs))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(time.sleep, JOB_SECONDS)
        # pika sends heartbeats only while its own thread is inside pika.
        while not running.done():
            demo.connection.sleep(0.1)
        running.result()
    demo.channel.basic_ack(job.tag)
    return job.text


def usual_way(demo: Demo) -> None:
    # After a crash the job starts again. One that crashes every worker does so for ever.
    jobs = demo.queue("videos", TIMEOUT)
    demo.send(jobs, "video 1")
    crash_while_working(jobs)
    assert work(demo, jobs) == "video 1"


def weirmq_way(demo: Demo) -> None:
    # A crash counts as an attempt, in any type of queue.
    parked = demo.queue("videos.parked")
    jobs = demo.queue("videos", {**TIMEOUT, "x-delivery-limit": 1, **dead_letter_to(parked)})
    demo.send(jobs, "corrupt video")
    crash_while_working(jobs)
    crash_while_working(jobs)
    assert demo.take(parked, 1)[0].text == "corrupt video"

    demo.send(jobs, "video 1")
    crash_while_working(jobs)
    assert work(demo, jobs) == "video 1"


if __name__ == "__main__":
    main(usual_way, weirmq_way)
