"""The building blocks of plots and reports, which know no analysis."""
