"""A disk that really fills up, and a backup. The loop mount needs root."""

import shutil
import subprocess
import threading

import pika
import pytest
from conftest import WEIRMQ, Broker, eventually

PERSISTENT = pika.BasicProperties(delivery_mode=2)


@pytest.fixture
def small_disk(tmp_path):
    image, mount = tmp_path / "image", tmp_path / "disk"
    mount.mkdir()
    for command in (["truncate", "-s", "200M", image], ["mkfs.ext4", "-q", "-m0", image]):
        subprocess.run(command, check=True)
    subprocess.run(["mount", "-o", "loop", image, mount], check=True)
    yield mount
    eventually(lambda: subprocess.run(["umount", mount]).returncode == 0)


def fill_until_blocked(broker):
    """Returns how many messages were confirmed."""
    confirmed = []

    def publish():
        channel = broker.channel()
        channel.queue_declare("q", durable=True)
        with pytest.raises(pika.exceptions.AMQPError):
            while True:
                channel.basic_publish("", "q", str(len(confirmed)).ljust(100_000), PERSISTENT)
                confirmed.append(True)

    publisher = threading.Thread(target=publish)
    publisher.start()
    eventually(lambda: [found for found in broker.get("/connections") if found["state"] == "blocked"], 120)
    broker.kill()
    publisher.join()
    return len(confirmed)


def test_a_full_disk_loses_nothing_lets_the_broker_start_and_recovers_after_a_drain(small_disk):
    broker = Broker(small_disk / "data", "disk_free_limit.absolute=0")
    try:
        confirmed = fill_until_blocked(broker)
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/other", "bs=4k"], capture_output=True)
        broker.start()
        channel = broker.channel()
        channel.basic_qos(prefetch_count=20)
        for number, (method, _, body) in zip(range(confirmed), channel.consume("q"), strict=False):
            assert int(body) == number
            channel.basic_ack(method.delivery_tag)
        assert confirmed > 500
        eventually(lambda: not broker.get("/nodes")[0]["disk_free_alarm"])
        channel.basic_publish("", "q", b"there is room again", PERSISTENT)
    finally:
        broker.kill()


def test_a_copy_of_a_stopped_brokers_directory_restores(broker, tmp_path):
    channel = broker.channel()
    channel.queue_declare("q", durable=True)
    channel.basic_publish("", "q", b"kept", PERSISTENT)
    broker.process.terminate()
    assert broker.process.wait() == 0
    shutil.copytree(tmp_path / "data", tmp_path / "backup")
    subprocess.run([WEIRMQ, "check", "--data-dir", tmp_path / "backup"], check=True)
    restored = Broker(tmp_path / "backup")
    try:
        assert restored.channel().basic_get("q")[2] == b"kept"
    finally:
        restored.kill()
