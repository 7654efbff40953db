"""From pieces to the batch that the training loop gets."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from stallmap.model.errors import UsageError
from stallmap.tune import arrays
from stallmap.tune.arrays import Array
from stallmap.tune.chain import Chain
from stallmap.tune.loading.arenas import Arena
from stallmap.tune.loading.pieces import Column, Piece, flatten, tuple_like, unflatten

Output = Literal["numpy", "torch"]
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_ARRAY = {np.ndarray}
_NUMERIC = set("biufc")


class MismatchError(Exception):
    """The piece at this place in a batch has other keys or members than the first."""


def collate(pieces: Sequence[Piece], output: Output | None) -> Any:
    """The samples' own structure, with a batch at each leaf. Where pieces end has no effect."""
    first, tensors = pieces[0], output == "torch"
    if output is None:
        tensors = True in [column.tensor for column in first.columns]
    if len(pieces) > 1:
        return _merge([unflatten(each.structure, each.columns) for each in pieces], tensors)
    leaves = []
    for column in first.columns:
        values = column.values
        if type(values) is list:
            values = _convert_all(_listed(values) if first.batch is None else values, tensors)
        elif tensors or type(values) is not np.ndarray or values.dtype.names:
            values = _convert(values, tensors)
        leaves.append(values)
    return unflatten(first.structure, leaves)


def finish(chain: Chain, pieces: Sequence[Piece], rank: int, number: int, arena: Arena) -> Piece:
    """One batch, put through the batched steps."""
    batch = collate(pieces, None)
    given: list[Any] = []
    leaves: list[Any] = []
    flatten(batch, given)
    for leaf in given.copy():
        if type(leaf) is list:
            given += leaf
    ours = set(map(id, given))
    items = pieces[0].items if len(pieces) == 1 else [i for each in pieces for i in each.items]
    structure = flatten(chain.finish((items[0], rank, number), batch), leaves)
    columns = []
    for at in range(len(leaves)):
        if type(leaves[at]) is list:
            own = leaves[at] = leaves[at].copy()
            settled = ours.issuperset(map(id, own)) and {*map(type, own)} == _ARRAY
            tensor = not settled and True in [_settle(own, n, ours, arena) for n in range(len(own))]
        else:
            tensor = _settle(leaves, at, ours, arena)
        columns.append(Column(leaves[at], tensor))
    return Piece(structure, columns, items, number)


def _settle(values: list[Any], at: int, ours: set[int], arena: Arena) -> bool:
    """Whether it was a tensor. No name is given to the value, since that would hold it."""
    tensor, own = False, id(values[at]) in ours
    if type(values[at]) is not np.ndarray:
        if (array := arrays.as_array(values[at])) is None:
            return False
        tensor, values[at] = arrays.is_tensor(values[at]), array
    if not values[at].dtype.hasobject:
        arena.settle(values, at, own)
    return tensor


def samples(pieces: Sequence[Piece], output: Output | None) -> list[Any]:
    """The samples one by one, for a user's own `collate`."""
    result = []
    for piece in pieces:
        columns = [
            [
                _convert(value, each.tensor if output is None else output == "torch")
                for value in _rows(each)
            ]
            for each in piece.columns
        ]
        for row in range(len(piece)):
            result.append(unflatten(piece.structure, [column[row] for column in columns]))
    return result


def _merge(trees: list[Any], tensors: bool) -> Any:
    first = trees[0]
    for place, tree in enumerate(trees[1:], 1):
        if _outline(tree) != _outline(first):
            raise MismatchError(place)
    if isinstance(first, dict):
        return {key: _merge([tree[key] for tree in trees], tensors) for key in first}
    if isinstance(first, tuple):
        return tuple_like(
            type(first), [_merge([*same], tensors) for same in zip(*trees, strict=True)]
        )
    return _convert_all(_join(trees), tensors)


def _outline(tree: Any) -> object:
    return set(tree) if isinstance(tree, dict) else len(tree) if isinstance(tree, tuple) else None


def _join(columns: list[Column]) -> Array | list[Any]:
    stacks = [column.values for column in columns if isinstance(column.values, np.ndarray)]
    if len(stacks) == len(columns) and len({(s.shape[1:], s.dtype) for s in stacks}) == 1:
        return stacks[0] if len(stacks) == 1 else np.concatenate(stacks)
    return _listed([value for column in columns for value in _rows(column)])


def _listed(values: list[Any]) -> Array | list[Any]:
    kinds = set(map(type, values))
    if kinds == _ARRAY:
        alike = values[0].shape, values[0].dtype
        return np.stack(values) if all((v.shape, v.dtype) == alike for v in values) else values
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        return np.array(values)
    return values


def _rows(column: Column) -> list[Any]:
    values = column.values
    return values if isinstance(values, list) else [values[at, ...] for at in range(len(values))]


def _convert_all(leaf: Any, tensors: bool) -> Any:
    if type(leaf) is not list:
        return _convert(leaf, tensors)
    kinds = {value.dtype.kind if type(value) is np.ndarray else "O" for value in leaf}
    if not kinds <= _NUMERIC:
        return [_convert(value, tensors) for value in leaf]
    return [*map(arrays.load_torch().from_numpy, leaf)] if tensors else leaf


def _convert(value: Any, tensor: bool) -> Any:
    if type(value) is not np.ndarray:
        return value
    if value.dtype.kind in _NUMERIC:
        return arrays.load_torch().from_numpy(value) if tensor else value
    if value.dtype != arrays.BFLOAT16:
        return value
    if not tensor:
        raise UsageError('NumPy has no bfloat16, so these samples need output="torch"')
    return arrays.as_tensor(value)
