"""The cold path: the archive, the label join, risk, refits and promotion."""
