"""Regressions whose predictors have gaps, by multiple imputation."""
