"""The deterministic event loop that workflow code runs on, and all that knows asyncio's insides."""
