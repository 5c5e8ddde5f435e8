"""Hazards placed by probability and severity on the 5 × 5 matrix of ICAO Doc 9859."""
