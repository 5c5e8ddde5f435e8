"""The kinds of term in a formula, one to a file. docs/methods/architecture.md says how to add one."""
