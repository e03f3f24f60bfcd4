"""The environment as the user set it, before any test points it at a mock."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Without bytecode, every program that a test starts would compile all of our modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
USERS_ENVIRONMENT = dict(os.environ)
