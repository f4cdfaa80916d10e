"""What cells hold: numbers, dates or levels, settled from the evidence of a whole column."""
