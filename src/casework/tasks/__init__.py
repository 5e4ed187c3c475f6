"""Tasks: decisions that a person makes, once, and never on their own work."""
