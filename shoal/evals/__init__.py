"""Running a file of cases against a team, and against a rival."""
