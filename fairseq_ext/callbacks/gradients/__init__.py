"""``--log-gradient-stats``."""
