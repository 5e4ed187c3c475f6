"""Who may use the HTTP API and the console: bearer tokens and their scopes."""
