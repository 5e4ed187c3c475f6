"""Cases and their deadlines. A case, such as a claim, is what runs and people work on."""
