"""What a process has learnt of mapped records, so that each is checked and parsed only once."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from stallmap.tune.arrays import Array
from stallmap.tune.loading.pieces import Structure, flatten
from stallmap.tune.shards import record
from stallmap.tune.shards.file import record_checksum
from stallmap.tune.shards.mapping import Mapping
from stallmap.tune.shards.record import Block

RECORD_BYTES = 18
"""About what a catalogue takes for each record."""
_UNSEEN, _IRREGULAR = 0, 1
_MOST_FORMS = 8192


@dataclass(frozen=True, eq=False)
class Family:
    """Records whose blocks are alike, and which can therefore be gathered."""

    structure: Structure
    blocks: tuple[Block | None, ...]
    """For each leaf. None stands for a plain value, such as a label."""
    size: int


class Catalogue:
    """A record's form is all of its head but the key. Records without one are decoded each time."""

    def __init__(self, mapping: Mapping, records: int) -> None:
        self._mapping = mapping
        self.forms = np.zeros(records, np.uint16)
        self.blocks = np.zeros(records, np.int64)
        """Where each record's blocks start."""
        self.keys = np.zeros((records, 0), np.uint32)
        # These four are by form.
        self.families: list[Family | None] = [None, None]
        self.leaves: list[list[Any]] = [[], []]
        self.arrays: list[Block | None] = [None, None]
        """Where the sample is one bare array."""
        self._sizes = [0, 0]
        self._by_node: dict[bytes, int] = {}
        self._by_blocks: dict[object, Family] = {}

    def knows(self, positions: Array) -> bool:
        return _UNSEEN not in self.forms[positions]

    def learn(self, positions: Array) -> bool:
        """False if one of the records is not as it should be."""
        positions = positions[self.forms[positions] == _UNSEEN]
        try:
            return not len(positions) or self._learn(positions)
        except (ValueError, TypeError, IndexError, msgspec.DecodeError):
            return False

    def _learn(self, positions: Array) -> bool:
        starts, ends, checksums, numbers = self._mapping.entries(positions)
        memory = self._mapping.bytes
        records = [memory[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
        if list(map(record_checksum, records, numbers.tolist())) != checksums.tolist():
            return False
        keys, nodes, offsets = zip(*map(record.head, records), strict=True)
        forms = [self._by_node.get(node) or self._new_form(node) for node in nodes]
        blocks = starts + offsets
        sizes = np.array([self._sizes[form] for form in forms])
        if ((blocks + sizes > ends) & (sizes > 0)).any():
            return False
        if not self.keys.size:
            self.keys = np.zeros((len(self.forms), len(keys[0])), np.uint32)
        if set(map(len, keys)) == {self.keys.shape[1]} and (table := np.array(keys)).max() < 2**32:
            self.keys[positions], self.blocks[positions] = table, blocks
            self.forms[positions] = forms
        else:
            self.forms[positions] = _IRREGULAR
        return True

    def _new_form(self, node: bytes) -> int:
        if len(self.leaves) >= _MOST_FORMS or (outline := record.outline(node)) is None:
            return _IRREGULAR
        leaves: list[Any] = []
        structure = flatten(outline[0], leaves)
        if list in map(type, leaves):
            return _IRREGULAR
        blocks = tuple(leaf if type(leaf) is Block else None for leaf in leaves)
        family = Family(structure, blocks, outline[1])
        self.families.append(self._by_blocks.setdefault((structure, blocks), family))
        self.leaves.append(leaves)
        bare = blocks[0] if structure is None else None
        self.arrays.append(bare if bare and bare.tag == "array" and bare.shape else None)
        self._sizes.append(family.size)
        self._by_node[node] = len(self.leaves) - 1
        return self._by_node[node]
