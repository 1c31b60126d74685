"""A flash sale: the first 50 buyers win, and the rest are told.

The queue has room for 50 and refuses more. Consuming makes room again, so fulfil orders once the sale has closed.
"""

from collections.abc import Callable

from demo import Demo, main
from pika.exceptions import NackError

STOCK = 50
LIMIT = {"x-max-length": STOCK, "x-overflow": "reject-publish"}


def try_to_buy(demo: Demo, queue: str, buyer: str) -> bool:
    try:
        demo.send(queue, buyer, headers={"x-deduplication-header": buyer})
    except NackError:
        return False
    return True


def check_sale(demo: Demo, queue: str, buy: Callable[[str], bool]) -> None:
    buyers = [f"buyer-{number}" for number in range(80)]
    answers = [(buy(buyer), buy(buyer)) for buyer in buyers]  # everybody clicks twice
    assert answers == [(True, True)] * STOCK + [(False, False)] * 30
    assert [order.text for order in demo.take(queue, STOCK)] == buyers[:STOCK]


def usual_way(demo: Demo) -> None:
    sale = demo.queue("sale", LIMIT)
    winners: set[str] = set()  # with several web servers, a shared store and a lock for each buyer

    def buy(buyer: str) -> bool:
        if buyer not in winners and try_to_buy(demo, sale, buyer):
            winners.add(buyer)
        return buyer in winners

    check_sale(demo, sale, buy)


def weirmq_way(demo: Demo) -> None:
    sale = demo.queue("sale", {**LIMIT, "x-message-deduplication": True})
    check_sale(demo, sale, lambda buyer: try_to_buy(demo, sale, buyer))


if __name__ == "__main__":
    main(usual_way, weirmq_way)
