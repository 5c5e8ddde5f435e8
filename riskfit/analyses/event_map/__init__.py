"""A map of smoothed risk, from a row for each event."""
