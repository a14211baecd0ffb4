"""Reading a drive or a walk: videos, GPS tracks and photographs in, placed frames out."""
