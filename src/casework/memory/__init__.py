"""Memory: what an agent remembers, with its versions, its sources, its purpose and its end."""
