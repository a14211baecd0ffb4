"""A folder's results in other tools' formats."""
