"""Whether the data look like data that the model would make."""
