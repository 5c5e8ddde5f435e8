"""One proportion, or the contrast between two."""
