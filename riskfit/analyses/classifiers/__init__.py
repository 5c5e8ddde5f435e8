"""Classifiers and active learning.

A job goes through `labelled_table`, `splits`, `encoding`, `selection`, `calibration` and `scoring`, in that
order. Only a worker imports `training` and `replay`, and through them scikit-learn and Optuna.
"""
