"""Network screening: which sites have more events than their like, and how well the model fits them."""
