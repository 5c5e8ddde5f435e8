"""What a predictor does to the average outcome."""
