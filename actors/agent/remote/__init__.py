"""Agents outside the team, reached over A2A."""
