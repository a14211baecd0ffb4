"""The page of each audit of an instrument, and the charts that they share."""
