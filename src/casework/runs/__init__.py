"""Runs: the rules for starting, owning, steering, ending and looking at them."""
