"""The supervisor: a pure scheduler, its store, and a thin Ray actor around them."""
