"""A cache of packed weights, each checked against its weight's content before every use.

A weight can be written without torch noticing: through NumPy, by another process, or by its
address. Only reading it shows that it has not changed.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from ._native import library
from ._native.checksum import checksum
from ._torch_private import base_of

T = TypeVar("T")
MOST_FORMS = 2  # packed forms per weight: inputs of other sizes may want it packed in other ways


class _Copy(NamedTuple):
    """A weight's checksum when it was last seen, and its packed form if it has one yet."""

    checksum: list[int]
    packed: Any


# An entry is replaced whole and never changed, so threads need no lock.
_copies: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, _Copy]] = (
    weakref.WeakKeyDictionary()
)


def packed(
    weight: Tensor, form: Hashable, pack: Callable[[], T], at_once: bool = False
) -> T | None:
    """Return the cached result of ``pack`` for a float32 parameter's present values, or else None.

    Unless ``at_once`` is set, a weight is packed only when a second call finds it unchanged.
    """
    if type(base_of(weight)) is not torch.nn.Parameter or not library.is_available():
        return None
    if (now := checksum(weight)) is None:
        return None
    storage = weight.untyped_storage()
    forms = _copies.get(storage, {})
    place = weight.storage_offset(), weight.shape, weight.stride()
    known = forms.get((place, form))
    is_current = known is not None and known.checksum == now
    if known and is_current and known.packed is not None:
        return cast(T, known.packed)
    if known is None and sum(key[0] == place for key in cast(Any, forms)) >= MOST_FORMS:
        return None
    result = pack() if is_current or at_once else None
    if result is not None and checksum(weight) != now:  # another thread wrote to it meanwhile
        return result
    _copies[storage] = forms | {(place, form): _Copy(now, result)}
    return result


def forget() -> None:
    """Empty the cache of packed weights, to free its memory."""
    _copies.clear()
