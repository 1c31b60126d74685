"""Celery, unchanged, on both types of queue."""

import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest
from conftest import eventually

CLIENT = """
from tasks import attempt
held = [attempt.apply_async([0], countdown=3600) for _ in range(5)]
assert attempt.apply_async([2], countdown=2).get(timeout=60) == 2
"""


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_a_countdown_task_retries_twice_while_later_ones_are_held(broker, tmp_path, queue_type):
    log = tmp_path / "log"
    where = {"cwd": Path(__file__).parent, "env": {**broker.env, "QUEUE_TYPE": queue_type, "LOG": str(log)}}
    celery = [sys.executable, "-m", "celery", "--app", "tasks"]
    worker = subprocess.Popen([*celery, "worker", "--pool", "threads", "--concurrency", "1"], **where)
    try:
        eventually(lambda: b"pong" in subprocess.run([*celery, "inspect", "ping"], capture_output=True, **where).stdout)
        began = time.time()
        subprocess.run([sys.executable, "-c", CLIENT], check=True, **where)
    finally:
        worker.kill()
        worker.wait()
    attempts = [float(line) for line in log.read_text().split()]
    assert len(attempts) == 3 and attempts[0] - began >= 1
    wait_queues = [queue for queue in broker.get("/queues") if queue["name"].startswith("celery_delayed_")]
    if queue_type == "quorum":
        assert len(wait_queues) == 28 and sum(queue["messages"] for queue in wait_queues) == 5
    else:
        assert all(later - earlier >= 1 for earlier, later in pairwise(attempts))
