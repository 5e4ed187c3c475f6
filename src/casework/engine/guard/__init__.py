"""The checks that keep workflow code from doing what a replay would do again, or differently."""
