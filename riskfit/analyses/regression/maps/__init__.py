"""Where the risk is: maps of a fit, and its league tables with their outlines."""
