"""Cases: the matter, such as a claim or an invoice, that runs, people and messages share."""
