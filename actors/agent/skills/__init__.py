"""The team's skills at run time: versions, search, scripts and lessons."""
