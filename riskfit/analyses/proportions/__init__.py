"""One proportion, or two compared, from counts alone."""
