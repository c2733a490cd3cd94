"""Commands run in the test's own process, which spares each a second of imports."""

from typer.testing import CliRunner

from handsetlab.cli import build_app


def invoke(*arguments):
    """What the command prints. Its errors are raised."""
    words = list(map(str, arguments))
    done = CliRunner().invoke(build_app(words[0]), words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
