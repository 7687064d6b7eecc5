"""``Knob``, the base class that declares one setting, and the types that a search uses with it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._errors import InputError, unknown
from .._runtimes.pool import Control
from .._runtimes.reading import PoolInfo, Reading
from .values import MAX_THREADS, count, export_line, spell, switch

if TYPE_CHECKING:
    from .._machine.identity import Machine

Kind = Literal["live", "start-up", "workload", "scaling"]
EVERY_POOL = "every pool"  # in a guess, the count of each pool that the guess does not name


class SearchContext(NamedTuple):
    """The machine and the target that a search is for."""

    machine: Machine
    pools: Sequence[PoolInfo]
    offered: Mapping[str, tuple[Any, ...]]  # the workload's knobs. () stands for any count
    batch: int | None = None
    inter_op: int | None = None  # the stock count, if the target uses that pool
    thorough: bool = False  # there is time for the knobs that seldom win
    idle: Collection[str] = ()  # the pools whose counts can change nothing, as they did no work
    saves_memory: bool = False  # there is a limit on memory, so frugal values are worth trying


class Candidates(NamedTuple):
    """The values of a knob that a search should try, and the one that stands for stock."""

    values: tuple[Any, ...] = ()
    stock: Any = None

    @classmethod
    def counts(cls, values: Iterable[int], stock: int) -> Candidates:
        return cls(tuple(sorted({*values, stock})), stock)

    @classmethod
    def beside_stock(cls, *values: Any) -> Candidates:
        return cls((None, *values))


def ladder(most: int, *also: int) -> tuple[int, ...]:
    """Return the counts 1, 2, 3, 4, 6, 8, 12 and so on up to ``most``, with ``also`` merged in."""
    steps = {base << shift for base in (1, 3) for shift in range(most.bit_length())}
    return tuple(sorted(count for count in {*steps, *also, most} if 0 < count <= most))


class Knob:
    """One setting: its values, its candidates, how it is applied and read back, and its advice.

    By default its values are words, and a search tries them all. A subclass states what differs.
    """

    name: str
    kind: Kind
    help: str
    choices: tuple[Any, ...] = ()
    as_stock: Any = None  # a choice that asks for what happens anyway, and so is not searched
    likely: Any = None  # a choice that often wins, and so is among the first guesses
    grows_with_size = False  # its gain grows with the batch, so a small one cannot rule it out
    only_when_named = False  # a search then weighs it against stock, and otherwise leaves it out
    needs = ""  # the reason to give when a target does not offer this knob
    frugal: tuple[Any, ...] = ()  # values that may save memory, which are tried under a limit
    is_minor = False  # it is a count, but it matters less than the other counts

    # How it bears on other knobs, for a search.
    implies: Mapping[str, Any] = {}  # the values that other knobs take unless they are set
    excludes: tuple[str, ...] = ()  # the knobs that would cancel this one
    requires: tuple[str, ...] = ()  # the knobs without which it does nothing, if they are searched
    divides = ""  # the knob whose threads are shared among this knob's workers
    at_most = ""  # the knob whose value this one may not exceed

    control: Control | None = None  # what a scope sets a live knob with
    variable_names = ""  # a pattern for the variables that bear on it, which results record

    @property
    def usage(self) -> str:
        return "|".join(map(spell, self.choices))

    def parse(self, value: Any) -> Any:
        """Validate a value given in Python or as text, and return it in its standard form."""
        if not isinstance(value, str) or value not in self.choices:
            raise unknown(f"{self.name} value", value, self.choices)
        return value

    def check_here(self, value: Any) -> None:
        """Raise InputError if this machine cannot have a value."""

    def candidates(self, situation: SearchContext) -> Candidates:
        if self.only_when_named:
            return Candidates()
        choices = situation.offered.get(self.name, self.choices)
        return Candidates.beside_stock(*(each for each in choices if each != self.as_stock))

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        """Return knob values that a search should try early, each on top of its best guess."""
        return []

    def prevents_crowding(self, value: Any) -> bool:
        """Whether ``value`` lets pools outnumber the cores without spinning against each other."""
        return False

    def variables(self, value: Any, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to ``environ`` for a new process to start with ``value``."""
        return {}

    @property
    def is_injected(self) -> bool:
        """Whether the knob must be applied by code inside the program: a scope or ``start``."""
        return self.kind == "live"

    def needs_code(self, libraries: Collection[str]) -> bool:
        """Whether applying the knob takes code inside a program that loads ``libraries``."""
        return self.is_injected

    def start(self, value: Any) -> None:
        """Apply a start-up knob that has no variable, as a process begins."""

    def read_back(self) -> list[Reading]:
        """Return the knob's readings, from how this process behaves and never from its variables.

        A workload reads back its own knobs.
        """
        return []

    @property
    def is_current(self) -> bool:
        """Whether ``tb.current`` shows this knob. It omits those that are costly to read back."""
        return self.kind == "live"

    def took_effect(self, asked: Any, read: Any) -> bool:
        """Whether the value that was read back shows that the value asked for took effect.

        It may raise Unsupported if the target cannot use the value, as with more workers than
        samples.
        """
        return bool(read == asked)

    def advice(self, value: Any) -> str:
        """Return advice on how to apply a value that a scope cannot apply."""
        if self.kind == "workload":
            settings = f"tb.Settings({self.name}={value!r})"
            return f"run the model as `tb.Model(module, inputs, loss).step({settings})`"
        line = export_line(self.variables(value, {}))
        return f"it is read at start-up, so run `{line}` before Python starts"

    def not_applied(self, value: Any) -> str:
        try:
            self.check_here(value)
            remedy = self.advice(value)
        except InputError as error:
            remedy = str(error)
        return f"{self.name}={spell(value)} was not applied: {remedy}"


class Count(Knob):
    """A knob whose values are whole numbers."""

    most = MAX_THREADS
    usage = "N"

    def parse(self, value: Any) -> int:
        return count(self.name, value, self.most)


class Switch(Knob):
    """A knob that is on or off."""

    choices = (True, False)
    as_stock = False

    def parse(self, value: Any) -> bool:
        return switch(self.name, value)
