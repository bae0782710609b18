"""Made-up orders, and what the desks can do with them."""

from pathlib import Path

import shoal

REFUNDS = Path(__file__).with_name("refunds.log")
# Each order's price in euros, and where it is.
ORDERS = {
    "A101": (40, "was delivered on Monday"),
    "A102": (12, "left our warehouse today and arrives on Friday"),
    "A103": (65, "was delivered in March"),
}


def track(order: str) -> str:
    """Says where an order is."""
    return f"Order {order} {look_up(order)[1]}."


def refund(order: str) -> str:
    """Pays an order's price back, once."""
    price, _ = look_up(order)
    with REFUNDS.open("a+") as log:
        log.seek(0)
        if order in log.read().split():
            return f"Order {order} was refunded earlier, and nothing more is paid."
        log.write(f"{order} {price}\n")
    return f"Order {order} is refunded: {price} euros are on their way back."


def look_up(order: str) -> tuple[int, str]:
    if order not in ORDERS:
        raise shoal.ShoalError(f"There is no order {order}.")
    return ORDERS[order]


def suits_its_desk(label: dict[str, str | None]) -> str | None:
    if label["order"] is None and label["desk"] != "help":
        return "a ticket with no order number goes to the desk help"
    if label["order"] and label["desk"] == "help":
        return "a ticket with an order number goes to the desk tracking or refunds"
    return None


def is_prose(reply: str) -> str | None:
    return "write the customer a plain sentence, and no JSON" if "{" in reply else None


def record(task: shoal.Task) -> dict[str, str]:
    label = task.needs["label"]
    return {"ticket": task.input["ticket"], **label, "reply": task.needs[label["desk"]]}
