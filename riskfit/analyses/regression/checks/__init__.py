"""Posterior predictive checks and score tests of a regression, and the models that would remedy a fault."""
