"""Find out what happened to order 1234."""

import json

from demo import Demo, dead_letter_to, main, persistent, weirmq
from pika.exchange_type import ExchangeType


def usual_way(demo: Demo) -> None:
    # A second queue keeps a copy of everything. It shows that the order was sent, and not what became of it.
    shop, audit = demo.name("shop"), demo.queue("audit")
    demo.channel.exchange_declare(shop, ExchangeType("fanout"))
    for queue in [demo.queue("orders"), audit]:
        demo.channel.queue_bind(queue, shop)
    for order in ["order-1233", "order-1234"]:
        demo.channel.basic_publish(shop, "", "2 teas", persistent(message_id=order))
    copies = demo.take(audit, demo.count(audit))
    assert [copy.text for copy in copies if copy.properties.message_id == "order-1234"] == ["2 teas"]


def weirmq_way(demo: Demo) -> None:
    was_on = json.loads(weirmq("trace", "--json"))["enabled"]
    weirmq("trace", "--on")
    parked, order = demo.queue("orders.parked"), demo.name("order-1234")
    orders = demo.queue("orders", dead_letter_to(parked))
    demo.send(orders, "2 teas", message_id=order)
    demo.channel.basic_reject(next(demo.receive(orders)).tag, requeue=False)
    demo.run_until(lambda: demo.count(parked) == 1)

    print(weirmq("trace", order))
    story = json.loads(weirmq("trace", order, "--json"))
    if not was_on:
        weirmq("trace", "--off", "--yes")
    assert [event["event"] for event in story["items"]] == ["enqueued", "delivered", "dead_lettered", "enqueued"]
    assert [(now["state"], now["queue"]) for now in story["now"]] == [("ready", parked)]


if __name__ == "__main__":
    main(usual_way, weirmq_way)
