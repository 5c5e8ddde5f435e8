"""A regression, and the questions that can be put to a fitted one."""
