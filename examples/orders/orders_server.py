"""An MCP server over a shop's orders. The tools do the arithmetic, so the model need not."""

from contextlib import closing
from datetime import date

from mcp.server import MCPServer
from mcp.types import ToolAnnotations
from sample_data import last_weeks, open_database

server = MCPServer("orders", log_level="WARNING")
# The hint tells Shoal that a call is safe to repeat after a crash.
read_only_tool = server.tool(
    annotations=ToolAnnotations(read_only_hint=True), structured_output=False
)

ORDERS_BY_PRODUCT = """
    SELECT product, sum(day < :last) AS before, sum(day >= :last) AS last
    FROM orders
    WHERE day >= :before AND day < date(:last, '+7 days')
    GROUP BY product
    ORDER BY last - before DESC
"""


def orders_by_product() -> list[tuple[str, int, int]]:
    """Each product's orders in the week before last and in last week, the best gain first."""
    today = date.today()
    before, last = last_weeks(today)
    with closing(open_database(today)) as database:
        mondays = {"before": before.isoformat(), "last": last.isoformat()}
        return database.execute(ORDERS_BY_PRODUCT, mondays).fetchall()


@read_only_tool
def weekly_totals() -> str:
    """Counts the orders of last week and the week before."""
    rows = orders_by_product()
    before, last = sum(row[1] for row in rows), sum(row[2] for row in rows)
    change = f"{'up' if last >= before else 'down'} {abs(last - before) / before:.0%}"
    return f"Last week: {last} orders, {change} from {before} the week before."


@read_only_tool
def product_movers() -> str:
    """Finds the products that rose and fell the most last week."""
    rows = orders_by_product()
    rising, falling = (
        f"{product} {verb} the most, from {before} to {last} orders"
        for verb, (product, before, last) in [("rose", rows[0]), ("fell", rows[-1])]
    )
    return f"Last week {rising}, and {falling}."


if __name__ == "__main__":
    server.run()
