"""`casework demo`: a small billing app, its bank, and the story of a crash between the two."""
