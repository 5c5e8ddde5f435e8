"""The kinds of term that a formula can hold, one to a file. docs/engine.md says how to add one."""
