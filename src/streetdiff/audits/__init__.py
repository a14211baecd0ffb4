"""One module for each audit: how far an instrument moves when the street does not."""
