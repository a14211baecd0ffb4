"""`python -m streetdiff` is the `streetdiff` command."""

from streetdiff.cli.app import main

main()
