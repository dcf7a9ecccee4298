"""The hot path: client state, features, the deciding model, the alert policy, reasons."""
