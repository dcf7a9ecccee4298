"""Rules: their files, the language of their conditions, and how a batch is matched."""
