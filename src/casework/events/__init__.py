"""Events: messages from outside that meet waiting runs, whichever of the two comes first."""
