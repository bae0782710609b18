"""Agent Skills: the loader and the bundled library."""
