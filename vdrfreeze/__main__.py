"""`python -m vdrfreeze` is the command line."""

from vdrfreeze.cli.main import main

if __name__ == "__main__":
    main()
