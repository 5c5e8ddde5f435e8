"""Outcomes that are known only to lie beyond a limit or between two."""
