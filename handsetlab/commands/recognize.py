import typer

app = typer.Typer()
detector_app = typer.Typer()
