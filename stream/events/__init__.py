"""Every message, public and internal: parsing, checks, packed batches, history files."""
