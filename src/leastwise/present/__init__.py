"""Tables, sentences, plots and the report. Computes no statistic of its own."""
