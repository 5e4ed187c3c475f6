"""casework's two tables in an application's own database, whichever library reaches them."""
