"""The Human Factors Analysis and Classification System, and reports on data coded with it."""
