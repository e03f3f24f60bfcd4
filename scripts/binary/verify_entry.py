"""The first line of the binary vdrfreeze-verify."""

from vdrfreeze.cli.verify_main import main

main()
