"""One module for each page, or for a listing and its item. They only call the library."""
