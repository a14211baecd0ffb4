"""An output folder: its manifest, pair files, index, scores and review decisions."""
