"""Cancel an order that is unpaid after 30 minutes, and call that off when it is paid."""

from demo import Demo, dead_letter_to, main
from pika.exceptions import UnroutableError

TIME_TO_PAY_MS = 1500  # 30 * 60 * 1000 in a real shop


def usual_way(demo: Demo) -> None:
    due = demo.queue("orders.due")
    waiting = demo.queue("orders.waiting", {"x-message-ttl": TIME_TO_PAY_MS, **dead_letter_to(due)})
    demo.send(waiting, "1001")
    demo.send(waiting, "1002")

    # A waiting message cannot be taken back, so every order arrives and is looked up.
    paid = {"1001"}
    cancelled = [order.text for order in demo.take(due, 2) if order.text not in paid]
    assert cancelled == ["1002"]


def weirmq_way(demo: Demo) -> None:
    due = demo.queue("orders.due")

    def place(order: str) -> None:
        demo.send(due, order, headers={"x-opt-delivery-delay": TIME_TO_PAY_MS, "x-schedule-id": f"{due}/{order}"})

    def pay(order: str) -> bool:
        """Whether the payment came in time."""
        try:
            demo.send(due, "", headers={"x-schedule-cancel": f"{due}/{order}"})
        except UnroutableError as returned:
            # A cancellation that is resent after a lost confirm comes back too, although it was in time.
            headers = returned.messages[0].properties.headers or {}
            return headers.get("x-schedule-outcome") == "cancelled"
        return True

    place("1001")
    assert pay("1001")
    assert pay("1001"), "a resent cancellation gets the same answer"
    place("1002")
    assert demo.take(due, 1)[0].text == "1002"
    assert not pay("1002")


if __name__ == "__main__":
    main(usual_way, weirmq_way)
