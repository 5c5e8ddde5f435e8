"""A study fits a series of regressions for an outcome, compares them and recommends one."""
