"""The environment as the user set it, before any test points it at a mock."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
USERS_ENVIRONMENT = dict(os.environ)
