"""The shared vocabulary. Supervisor and agents meet only here."""
