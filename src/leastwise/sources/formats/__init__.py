"""A reader for each kind of file, frame and stream. Each is a `Table`."""
