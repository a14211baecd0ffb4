"""The option of every command whose work can be spread over machines."""

from typing import Annotated, Literal

import typer

Engine = Annotated[
    Literal["local", "ray"],
    typer.Option(help="ray uses every core here, or the cluster at RAY_ADDRESS."),
]
