"""What the manual of release 0.1.0 showed, from a copy, since a clone may have no history."""

import json
import re
from pathlib import Path

RELEASE = Path(__file__).parent / "releases" / "0.1.0"
_, *_parts = re.split(r"^## (.*)\n", (RELEASE / "blocks.md").read_text(), flags=re.MULTILINE)
OLD_PAGES = dict(zip(_parts[::2], _parts[1::2], strict=True))
OLD_NAMES = json.loads((RELEASE / "names.json").read_text())
