"""An agent: its loop, models and tools, and a thin Ray actor around them."""
