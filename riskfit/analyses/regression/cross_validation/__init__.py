"""Scoring a fitted regression on observations that it is refitted without."""
