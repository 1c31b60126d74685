"""The Celery application of the tests. Each attempt of a task leaves a line in the file LOG."""

import os
import time

from celery import Celery
from kombu import Exchange, Queue

QUEUE_TYPE = os.environ["QUEUE_TYPE"]

app = Celery(broker=os.environ["AMQP_URL"].replace("%2F", "/"), backend="rpc://")
app.conf.task_default_queue = "work"
# With quorum queues and a topic exchange, Celery delays through its own 28 wait queues.
app.conf.task_queues = [Queue("work", Exchange("work", "topic"), "work", queue_arguments={"x-queue-type": QUEUE_TYPE})]
app.conf.broker_transport_options = {"confirm_publish": True}
app.conf.worker_prefetch_multiplier = 1


@app.task(bind=True, name="attempt")
def attempt(self, failures):
    with open(os.environ["LOG"], "a") as log:
        print(time.time(), file=log)
    if self.request.retries < failures:
        raise self.retry(countdown=1)
    return self.request.retries


@app.task(name="note", ignore_result=True)
def note(name):
    with open(os.environ["LOG"], "a") as log:
        print(name, time.time(), file=log)
