"""Runs the engine's core and its driver through generated workflows and faults, by seed.

There is no database, thread or real time: `store`, `workers` and `world` stand in for them.
`history.play` makes one history, and `checker.check` says whether it broke a guarantee.
"""
