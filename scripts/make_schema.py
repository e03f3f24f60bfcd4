"""Write the manifest's JSON Schema into the docs."""

from pathlib import Path

import msgspec

from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.formats.manifest import Manifest

path = Path(__file__).parents[1] / "docs" / "manifest.schema.json"
path.write_bytes(pretty_json(msgspec.json.schema(Manifest)))
