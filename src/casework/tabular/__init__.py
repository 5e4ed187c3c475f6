"""The one reader of files that people save or type: CSV and JSON Lines."""
