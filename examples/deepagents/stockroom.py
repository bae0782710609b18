"""Two tools over made-up stock: one reads, and one has a side effect."""

from pathlib import Path

STOCK = {"lamp": 4, "desk": 12, "chair": 31}
ORDERS = Path(__file__).with_name("orders.log")


def count_stock(product: str) -> str:
    """Say how many of a product are in stock."""
    name = _known(product)
    return f"There are {STOCK[name]} {name}s in stock."


def place_order(product: str, quantity: int) -> str:
    """Order more of a product."""
    name = _known(product)
    with ORDERS.open("a", encoding="utf-8") as orders:
        print(quantity, name, file=orders)
    return f"Ordered {quantity} {name}s."


def _known(product: str) -> str:
    name = product.strip().lower().removesuffix("s")
    if name not in STOCK:
        raise ValueError(f"The shop sells only: {', '.join(STOCK)}.")
    return name
