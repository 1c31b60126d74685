"""A reminder every day at 09:00 local time. So that it can be watched, "09:00" is a moment from now."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from demo import Demo, dead_letter_to, main

ZONE = "Europe/Berlin"


def soon() -> datetime:
    return (datetime.now(UTC) + timedelta(seconds=2)).replace(microsecond=0).astimezone(ZoneInfo(ZONE))


def usual_way(demo: Demo) -> None:
    reminders = demo.queue("reminders")
    waiting = demo.queue("reminders.wait", dead_letter_to(reminders))

    def schedule_next(at: time) -> None:
        now = datetime.now(ZoneInfo(ZONE))
        due = datetime.combine(now.date() + timedelta(days=now.time() >= at), at, ZoneInfo(ZONE))
        # By timestamps, since a day on which the clocks change does not have 24 hours.
        demo.send(waiting, "stand-up", expiration=str(int((due.timestamp() - now.timestamp()) * 1000) + 2))

    # Exactly one process may begin the chain, and the handler has to keep it going.
    nine = soon().time()
    schedule_next(nine)
    reminder = next(demo.receive(reminders))
    schedule_next(nine)
    demo.channel.basic_ack(reminder.tag)
    assert demo.count(waiting) == 1


def weirmq_way(demo: Demo) -> None:
    reminders, nine = demo.queue("reminders"), soon()
    cron = f"{nine.second} {nine.minute} {nine.hour} * * *"  # "0 9 * * *" in real life
    rule = {"x-schedule-id": reminders, "x-schedule-cron": cron, "x-schedule-timezone": ZONE}
    for _instance in range(2):  # each can declare it at its start
        demo.send(reminders, "stand-up", headers=rule)
    assert demo.take(reminders, 1)[0].header("x-schedule-due") == nine.timestamp() * 1000

    # Tomorrow's is pending by now, or this would be returned.
    demo.send(reminders, "", headers={"x-schedule-cancel": reminders})


if __name__ == "__main__":
    main(usual_way, weirmq_way)
