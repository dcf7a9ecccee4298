"""The job on other engines. Each module runs in its own environment, given a `Job` as JSON."""
