"""The rules for starting, owning, operating, ending and querying runs."""
