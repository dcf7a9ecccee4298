"""What we store: the envelope, migrations, the schema, log records, batches, the keyed table."""
