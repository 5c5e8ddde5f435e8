"""Regressions on weighted samples, with intervals that allow for the design."""
