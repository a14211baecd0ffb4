"""Tables, and the step from frames to standpoints, views, epochs and pairs."""
