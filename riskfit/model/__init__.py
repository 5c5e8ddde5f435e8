"""From a table and a model spec to matrices, and the frozen record of how."""
