"""Record expired messages in a database for later."""

import sqlite3
from itertools import islice

from demo import Demo, dead_letter_to, main

OFFERS = {"annual": 3_600_000, "lunch": 400, "flash": 200}  # and how long each holds, in ms


def check_recorded(demo: Demo, expired: str) -> None:
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE expired (id TEXT PRIMARY KEY, reason TEXT, body TEXT)")
    for message in islice(demo.receive(expired), 2):
        # Commit, then acknowledge. After a crash in between, the key makes the second insert do nothing.
        with database:
            row = (message.properties.message_id, message.header("x-first-death-reason"), message.text)
            database.execute("INSERT OR IGNORE INTO expired VALUES (?, ?, ?)", row)
        demo.channel.basic_ack(message.tag)
    rows = database.execute("SELECT * FROM expired ORDER BY id").fetchall()
    assert rows == [("flash", "expired", "flash offer"), ("lunch", "expired", "lunch offer")]


def usual_way(demo: Demo) -> None:
    expired = demo.queue("offers.expired")
    for offer, ttl in OFFERS.items():
        # In one queue, the short offers would expire only after the annual one.
        queue = demo.queue(f"offers.{ttl}", {"x-message-ttl": ttl, **dead_letter_to(expired)})
        demo.send(queue, f"{offer} offer", message_id=offer)
    check_recorded(demo, expired)


def weirmq_way(demo: Demo) -> None:
    expired = demo.queue("offers.expired")
    offers = demo.queue("offers", dead_letter_to(expired))
    for offer, ttl in OFFERS.items():
        demo.send(offers, f"{offer} offer", message_id=offer, expiration=str(ttl))
    check_recorded(demo, expired)


if __name__ == "__main__":
    main(usual_way, weirmq_way)
