"""Events: messages from outside that are matched to waiting runs, whichever comes first."""
