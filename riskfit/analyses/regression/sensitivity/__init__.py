"""How much a fit owes to its priors."""
