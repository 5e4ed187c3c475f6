"""Workers under every fault, a bank with a ledger of its own, and a checker. See `__main__`."""
