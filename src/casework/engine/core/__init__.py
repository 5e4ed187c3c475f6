"""The engine's decisions, with no I/O, clock or thread.

`RunState.apply` takes a record in, and `Planner.plan` says what to commit and start next. A worker
carries that out, and so does the simulation in the tests.
"""
