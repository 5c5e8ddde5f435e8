"""Published estimates, pooled: the typical effect, its spread, and that of a new study."""
