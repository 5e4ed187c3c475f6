"""One module for each kind of call: what it records, what commits with that, and its outcome."""
