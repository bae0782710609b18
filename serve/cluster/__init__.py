"""Serving a team on a Ray cluster that is already running."""
