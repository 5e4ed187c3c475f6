"""How a run is stored: its row, its hash-chained journal, its mailbox, and what they add up to."""
