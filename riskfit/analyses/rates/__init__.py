"""Rates by group and over time, with intervals."""
