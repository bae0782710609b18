import logging


def mutter() -> str:
    """Prints and logs."""
    print("printed", 1, "\nand a second line")
    logging.getLogger(__name__).info("logged")
    return "done"
