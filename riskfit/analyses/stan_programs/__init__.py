"""Callers' own Stan programs, which cmdstanpy compiles and runs in the workers."""
