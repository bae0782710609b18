"""Every command or group that a module here defines is part of `shoal`."""
