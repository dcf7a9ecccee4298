"""What users send and receive: messages, history files, and the reading of their values."""
