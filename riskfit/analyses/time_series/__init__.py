"""Counts over time: forecasts, alarms and the impact of an intervention."""
