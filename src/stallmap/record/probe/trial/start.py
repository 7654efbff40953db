"""Shelter the user's files at once, and take hold of the script when it imports torch."""

from __future__ import annotations

import json

from ..imports import Awaited
from .order import Order, give_up
from .shelter import Shelter


def obey(text: str) -> None:
    def attach(_: object) -> None:
        try:
            from .script import Script

            Script(order).attach()
        except Exception as error:
            give_up(error)

    try:
        order = Order(*json.loads(text))
        Shelter(order.shadows, order.writable).install()
    except Exception as error:
        give_up(error)
    Awaited("torch", attach)
