"""The manual as a site, built by `make site`.

The pages are plain Markdown, so that they also read well on a Git host. What only the site needs,
which is its navigation, is added to them here.
"""

project = html_title = "handsetlab"
extensions = ["myst_parser", "sphinx_copybutton"]
myst_heading_anchors = 3
# Smart quotes would turn an option's two hyphens into a dash.
smartquotes = False

html_theme = "furo"
html_static_path = ["style"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = False

SECTIONS = {
    "Five jobs": "telephone calls handset recogniser papers",
    "Reference": "glossary reference/commands reference/python reference/fields reference/presets "
    "reference/steps reference/codecs reference/audio reference/corpora reference/results",
    "The project": "evidence architecture changelog",
}
GUIDES = {
    "telephone": "chains degrading training live",
    "calls": "inspect",
    "handset": "bench twins",
    "recogniser": "studies recognisers speakers",
    "papers": "recipe handsets",
}


def _contents(pages, caption=""):
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["\n```{toctree}", *options, "", *pages, "```\n"])


def _add_navigation(app, page, source):
    if page == "index":
        source[0] += "".join(_contents(pages.split(), name) for name, pages in SECTIONS.items())
    elif page in GUIDES:
        source[0] += _contents(f"guides/{name}" for name in GUIDES[page].split())
    elif page == "changelog":
        source[0] = "```{include} ../CHANGELOG.md\n:relative-docs: docs/\n```\n"


def setup(app):
    app.connect("source-read", _add_navigation)
