"""Other frameworks on casework. Each module needs the extra of its name."""
