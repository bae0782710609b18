"""Finding out who is calling, by a token or a JWT."""
