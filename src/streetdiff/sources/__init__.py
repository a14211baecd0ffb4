"""Where photographs come from: folders, services and published indexes."""
