"""The audits: how far an instrument moves when the street does not."""
