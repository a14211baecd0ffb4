"""Two passes along a route: their frames, alignment, camera poses, changes and coverage."""
