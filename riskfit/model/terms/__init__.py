"""The kinds of term that a formula can hold, one to a file. docs/architecture.md says how to add one."""
