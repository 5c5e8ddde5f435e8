"""How the levels of a group compare."""
