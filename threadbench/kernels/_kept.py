"""Packed copies of weights, each checked against its weight's content before every use.

A weight can be written behind torch's back: through NumPy, by another process, or by its address.
So nothing but reading it shows that it has not changed.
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
MOST_FORMS = 2  # of one weight: inputs of other sizes may want it packed in other ways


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
    """What ``pack`` gives for the values that a float32 parameter has now. None if it is not kept.

    Unless it is wanted ``at_once``, a weight is packed only when a second call finds it unchanged.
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
    """Give back the memory of everything that is kept."""
    _copies.clear()
