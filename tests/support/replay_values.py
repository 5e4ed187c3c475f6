"""Values that are easy to store wrongly, and a comparison that notices."""

import dataclasses
import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, RootModel, field_validator

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")


class Colour(enum.Enum):
    RED = 1
    BLUE = (2, "b")


class Size(enum.StrEnum):
    SMALL = "s"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class Money:
    amount: Decimal
    currency: str = "EUR"


@dataclass
class Tally:
    count: int
    doubled: int = field(init=False)

    def __post_init__(self):
        self.count += 1
        self.doubled = 2 * self.count


@dataclass
class Tree:
    children: "list[Tree]"


@dataclass
class Box(Generic[T]):
    content: T


class Invoice(BaseModel):
    model_config = ConfigDict(extra="allow")

    number: str = Field(alias="invoiceNumber")
    total: Money
    secret: str = Field("", exclude=True)
    lines: dict[int, tuple[Size, float]] = {}
    anything: Any = None

    @field_validator("number")
    @classmethod
    def prefix(cls, number):
        return f"INV-{number}"


Amounts = RootModel[list[Money]]


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Puppy(Dog):
    weeks: int


class Wrapper(BaseModel, Generic[T]):
    item: T


class Receipt(NamedTuple):
    number: int
    total: Money


class Sku(str):
    def __str__(self):
        return "not its value"


class Cents(int):
    def __new__(cls, euros):
        return super().__new__(cls, euros * 100)


@dataclass
class Boxed(Box[Money]):
    pass


@dataclass
class Priced:
    cents: int

    def __post_init__(self):
        self.price = Money(Decimal(self.cents) / 100)
        self.colours = {"front": [Colour.RED]}


class Quoted(BaseModel):
    _best: Money | None = None
    _offers = PrivateAttr(default_factory=list)

    def model_post_init(self, context):
        self._best = Money(Decimal(1))
        self._offers.append(Cat(name="Tom"))


PLAIN = {
    "none": None,
    "look-alikes": [True, 1, 1.0, "1", b"1", Decimal(1), False, 0, 0.0, -0.0],
    "decimals": [Decimal(text) for text in ("1.10", "-0", "1E+3", "NaN", "-Inf", "0." + "1" * 60)],
    "naive datetime": datetime(2030, 1, 7, 9, 0, 0, 1),
    "utc": datetime(2030, 1, 7, tzinfo=UTC),
    "offset": datetime(2030, 1, 7, tzinfo=timezone(-timedelta(hours=3, minutes=30))),
    "repeated hour": [datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN, fold=fold) for fold in (0, 1)],
    "skipped hour": datetime(2030, 3, 31, 2, 30, tzinfo=BERLIN),
    "calendar's ends": [datetime.min, datetime.max.replace(tzinfo=BERLIN), date.min, date.max],
    "times": [time(9, 30), time(9, 30, tzinfo=BERLIN), timedelta.min, timedelta(microseconds=-1)],
    "uuid": UUID(int=7),
    "bytes": [b"", bytes(range(256))],
    "tuples": ((), (1,), [(2, [3])]),
    "sets": [set(), {1, "1", (1,), None}, frozenset({frozenset({1})})],
    "keys": {1: "int", "1": "text", None: 0, (1, 2): 1, 1.5: 2, date.min: 3, b"": 4},
    "order of keys": {"b": 1, "a": 2},
    "huge integers": [2**53 + 1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64, -(10**5000)],
    "floats": [math.nan, math.inf, -math.inf, 5e-324, 1.7976931348623157e308, 0.1, 1e16, 1e22],
    "nul": {"\0": "a\0b"},
    "lone surrogates": {"\ud800": "\udfff", "split pair": "\ud83d" + "\ude00"},
    "awkward text": ["", "\U0001f600", "\u2028\\u0000\"'%s?", "\ufeffe\u0301"],
    "tag look-alikes": [{"$": "decimal", "v": "1"}, {"$": 1}, {"v": 1, "class": "os:system"}],
}

MONEY = Money(Decimal("10.50"))
ANNOTATED = {
    "enum": (list[Colour], [Colour.RED, Colour.BLUE]),
    "text enum": (dict[Size, Size], {Size.SMALL: Size.SMALL}),
    "flags": (list[Access], [Access.READ | Access.WRITE, Access(0)]),
    "literal": (Literal[Size.SMALL], Size.SMALL),
    "frozen with slots": (set[Money], {MONEY}),
    "computed field": (Tally, Tally(1)),
    "recursive": (Tree, Tree([Tree([]), Tree([Tree([])])])),
    "generic dataclass": (Box[Money], Box(MONEY)),
    "generic model": (Wrapper[Cat], Wrapper[Cat](item=Cat(name="Tom"))),
    "union of twins": (list[Cat | Dog | None], [Dog(name="Rex"), Cat(name="Rex"), None]),
    "root model": (Amounts, Amounts([MONEY])),
    "typed text": (dict[str, list[str]], {"\ud800": ["\0", "\udfff"]}),
    "typed numbers": (tuple[int, float, Decimal], (10**5000, math.nan, Decimal("1.10"))),
    "typed moments": (list[datetime], PLAIN["repeated hour"]),
    "typed keys": (dict[int, set[bytes]], {1: {b"\xff"}}),
    "mappings": (Any, [Counter("abb"), OrderedDict(b=1, a=2), defaultdict(set, a={1})]),
    "deque": (Any, deque([1], 2)),
    "paths": (tuple[Path, PureWindowsPath], (Path("a/b.pdf"), PureWindowsPath("C:/a"))),
    "named tuple": (Receipt, Receipt(1, MONEY)),
    "named tuples": (list[Receipt], [Receipt(1, MONEY)]),
    "text subclass": (Sku, Sku("A-1")),
    "integer subclasses": (list[Cents], [Cents(2)]),
    "subclass of a generic": (Boxed, Boxed(MONEY)),
    "set after init": (Priced, Priced(250)),
    "private attributes": (Quoted, Quoted()),
    "subclass": (Dog, Puppy(name="Rex", weeks=3)),
    "model": (
        Invoice,
        Invoice(
            invoiceNumber="7",
            total=MONEY,
            secret="excluded",
            lines={1: (Size.SMALL, math.inf)},
            anything={(1, 2): b"\xff"},
            extra=Decimal("1.0"),
        ),
    ),
}

VALUES = {name: (Any, value) for name, value in PLAIN.items()} | ANNOTATED


def exactly(value):
    """A form that differs wherever types, digits, zones or orders do, though `==` may not."""
    cls = type(value)
    if isinstance(value, BaseModel):
        private = exactly(value.__pydantic_private__)
        return cls, exactly(dict(value)), value.model_fields_set, private
    if dataclasses.is_dataclass(value):
        names = {each.name for each in dataclasses.fields(value)}
        names |= getattr(value, "__dict__", {}).keys() - {"__orig_class__"}
        return cls, [(name, exactly(getattr(value, name))) for name in sorted(names)]
    if isinstance(value, dict):
        items = [(exactly(key), exactly(item)) for key, item in value.items()]
        return cls, items, getattr(value, "default_factory", None)
    if isinstance(value, list | tuple | deque):
        return cls, [exactly(item) for item in value], getattr(value, "maxlen", None)
    if cls in (set, frozenset):
        return cls, sorted((exactly(item) for item in value), key=repr)
    return cls, hex(value) if cls is int else ascii(value)


def random_value(chance, depth=4, *, hashable=False):
    def text():
        return "".join(chance.choices('$v\0"\\é\ud800\udc00\U0001f600a', k=chance.randrange(3)))

    def several(**options):
        return [random_value(chance, depth - 1, **options) for _ in range(chance.randrange(4))]

    def moment():
        zone = chance.choice([None, UTC, BERLIN, timezone(timedelta(seconds=-3723))])
        since = timedelta(days=chance.randrange(1, 3_000_000), microseconds=chance.getrandbits(36))
        return (datetime.min + since).replace(tzinfo=zone, fold=chance.randrange(2))

    leaves = [
        text,
        moment,
        lambda: chance.choice([None, True, False, math.inf, -0.0]),
        lambda: chance.getrandbits(chance.choice([4, 63, 64, 65, 300])) * chance.choice([1, -1]),
        lambda: math.ldexp(chance.random(), chance.randint(-1070, 1020)),
        lambda: Decimal(chance.randrange(10**6)).scaleb(chance.randint(-9, 9)),
        lambda: chance.randbytes(chance.randrange(5)),
        lambda: UUID(int=chance.getrandbits(128)),
        lambda: moment().date(),
    ]
    containers = [
        lambda: tuple(several(hashable=hashable)),
        lambda: frozenset(several(hashable=True)),
    ]
    if not hashable:
        containers += [
            several,
            lambda: set(several(hashable=True)),
            lambda: {text(): item for item in several()},
            lambda: {key: random_value(chance, depth - 1) for key in several(hashable=True)},
        ]
    return chance.choice(containers if depth and chance.random() < 0.7 else leaves)()
