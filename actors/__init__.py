"""The supervisor, the agents, and the vocabulary that they share."""
