"""A function of the user's.

It runs once torch is imported, or with each `model` or `optimizer` if that is its parameter.
"""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..script import Script


def apply(script: Script, source: str, file: str, name: str) -> None:
    names: dict[str, Any] = {"__name__": "stallmap_fix", "__file__": file}
    exec(compile(source, file, "exec"), names)
    function = names[name]

    def made(original: Any, optimizer: Any, *arguments: Any, **options: Any) -> None:
        original(optimizer, *arguments, **options)
        function(optimizer)

    takes = list(inspect.signature(function).parameters)
    if takes == ["model"]:
        script.with_each_model(function)
    elif takes == ["optimizer"]:
        script.around("torch.optim:Optimizer.__init__", made)
    else:
        function()
