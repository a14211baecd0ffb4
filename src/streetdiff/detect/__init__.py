"""From two photographs to a verdict, two masks and the objects that changed."""
