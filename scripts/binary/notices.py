"""Print the licence notices of everything that is installed, after those in the given file."""

import re
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

print(Path(sys.argv[1]).read_text())
print(f"==== Python {sysconfig.get_python_version()}\n")
print(Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_text())
for distribution in sorted(metadata.distributions(), key=lambda found: found.name.lower()):
    named = distribution.metadata.get("License-Expression") or distribution.metadata.get("License")
    print(f"\n==== {distribution.name} {distribution.version}\n\n{named or ''}")
    for file in sorted(distribution.files or ()):
        if (
            re.match(r"(?i)licen[cs]e|copying|notice|thirdparty", file.name)
            and "py" not in file.suffix
        ):
            sys.stdout.write(file.read_binary().decode(errors="replace"))
