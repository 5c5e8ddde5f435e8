"""Times to an event: survival curves, median times and the risk by a given time."""
