"""From bytes to a table: a file becomes a grid of cells, then named columns, then typed ones."""
