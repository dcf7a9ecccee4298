"""Running things on this machine: the local broker, child processes, the demo."""
