"""Runs workflow code: its event loop, its calls, its replay, and the worker around them."""
