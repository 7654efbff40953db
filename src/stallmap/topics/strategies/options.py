"""The options that say what the user wants from a preprocessing strategy."""

from functools import partial
from typing import Annotated

from stallmap.cli.panels import panel_option

_option = partial(panel_option, "Goal")

Weights = Annotated[str, _option("How much each counts.", "OFFLINE,STORAGE,THROUGHPUT")]
MaxStorage = Annotated[
    str | None, _option("Leave out what stores more: 500GB, 1.5TiB. A bare number is GB.", "SIZE")
]
MaxOffline = Annotated[
    str | None,
    _option("Leave out what prepares for longer: 30min, 2h. A bare number is seconds.", "TIME"),
]
Epochs = Annotated[int | None, _option("Show the time to prepare and run this many epochs.", "N")]
