import re

import pytest

from docs.tools.pages import ROOT

SITE = ROOT / "site"
# What a browser loads by itself: anything with a source, a linked file, and a style's address.
LOADED = re.compile(r"""(?:\bsrc=|<link\b[^>]*\bhref=|url\(|@import )["']?([^"'\s)>]+)""")


def test_the_site_fetches_nothing_from_other_hosts():
    if not SITE.is_dir():
        pytest.skip("`make site` has not been run")
    files = [*SITE.rglob("*.html"), *SITE.rglob("*.css")]
    loaded = {address for path in files for address in LOADED.findall(path.read_text("utf-8"))}
    assert any(address.endswith("calls.png") for address in loaded)
    assert not [address for address in loaded if re.match(r"(https?:)?//", address)]
