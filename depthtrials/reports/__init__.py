"""Statistics, tables and verdicts: data frames in, files and text out."""
