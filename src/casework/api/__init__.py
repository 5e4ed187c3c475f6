"""What users type: the app and its decorators. It checks their input, and holds no rules."""
