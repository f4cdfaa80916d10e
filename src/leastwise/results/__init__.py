"""The public face of a fit: labelled tables, saving and files of predictions."""
