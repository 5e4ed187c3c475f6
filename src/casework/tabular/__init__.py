"""Reading the files that people save or type: CSV, Excel workbooks and JSON Lines."""
