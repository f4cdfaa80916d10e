"""Where the table lies in a sheet or a text file that was laid out by hand."""
