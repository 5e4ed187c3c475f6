"""Who may use the HTTP API and the console: tokens, their scopes, and logins."""
