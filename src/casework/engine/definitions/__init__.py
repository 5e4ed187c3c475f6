"""What the decorators record about the user's functions."""
