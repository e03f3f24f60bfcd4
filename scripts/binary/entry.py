"""The binary's first line. Worker processes start here too."""

import multiprocessing

from vdrfreeze.cli.main import main

multiprocessing.freeze_support()
main()
