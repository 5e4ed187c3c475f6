"""Runs the engine's core and its driver through generated workflows and faults, by seed.

There is no database, thread or real time: `store`, `workers` and `world` stand in for them.
`checker.simulate` plays one `History`, and says which guarantees it broke.
"""
