"""How many replicas each agent gets, and whether they fit."""
