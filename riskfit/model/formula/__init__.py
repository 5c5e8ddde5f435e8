"""What a formula says, before any data is seen."""
