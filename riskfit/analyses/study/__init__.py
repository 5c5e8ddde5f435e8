"""From an outcome and a few columns to a ladder of models, compared, and one recommended."""
