"""Whether a safety measure worked, allowing for regression to the mean and for the general trend."""
