"""What each command does, and the output folder that it keeps."""
