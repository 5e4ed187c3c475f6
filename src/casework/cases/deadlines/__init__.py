"""Deadlines: instants that a case must meet. A miss is recorded, and can never be hidden."""
