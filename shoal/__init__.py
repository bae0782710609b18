"""Shoal runs a team of AI agents as a durable cluster on Ray."""
