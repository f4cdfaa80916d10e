"""The public calls and result classes. pandas is imported only when a labelled result is asked for."""
