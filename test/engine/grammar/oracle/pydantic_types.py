"""Writes ../expected/pydantic.json: the schemas that pydantic makes of varied types, each with a value as pydantic writes it.

    pip install pydantic email-validator
    python pydantic_types.py
"""
import datetime as dt
import enum
import ipaddress
import json
from collections import deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Optional, Union
from uuid import UUID

import pydantic as p
from pydantic import BaseModel, Field
from typing_extensions import TypedDict


class Colour(enum.Enum):
    red = 'red'
    green = 'grün'


class Level(enum.IntEnum):
    low = 1
    high = 10


class Fan(BaseModel):
    kind: Literal['fan']
    rpm: p.NonNegativeInt


class Lamp(BaseModel):
    kind: Literal['lamp']
    on: bool = False


class Zone(BaseModel):
    name: str
    zones: list['Zone'] = []


class Closed(BaseModel, extra='forbid'):
    user_id: int = Field(alias='user-id', description='Whose', json_schema_extra={'unit': 'none'})


class Open(BaseModel, extra='allow'):
    name: str


class Point(NamedTuple):
    x: float
    y: float


class Reading(TypedDict, total=False):
    celsius: float
    at: dt.date


ID = '6f1c2b3a-9d4e-4f50-8a6b-7c8d9e0f1a2b'
TYPES = {
    'int': (int, 1767000000123456789),
    'bounded int': (Annotated[int, Field(ge=-40, lt=125)], -7),
    'multiple_of': (Annotated[int, Field(multiple_of=5, ge=0, le=100)], 35),
    'float': (float, 6.02e23),
    'probability': (Annotated[float, Field(gt=0, le=1)], 2.5e-07),
    'float multiple_of': (Annotated[float, Field(multiple_of=0.25)], 21.0),
    'Decimal': (Decimal, '19.990'),
    'Decimal with places': (Annotated[Decimal, Field(max_digits=5, decimal_places=2)], '123.45'),
    'Decimal with bounds': (Annotated[Decimal, Field(gt=0, le=100)], '99.5'),
    'Fraction': (Fraction, '3/4'),
    'complex': (complex, '1+2j'),
    'ByteSize': (p.ByteSize, '2 KiB'),
    'constrained str': (Annotated[str, Field(min_length=2, max_length=12)], 'naïve "x"'),
    'pattern': (Annotated[str, Field(pattern=r'^[A-Z]{2}-\d{3}$')], 'AB-123'),
    'bytes': (bytes, b'abc'),
    'Base64Str': (p.Base64Str, 'aGVsbG8='),
    'date': (dt.date, '2028-02-29'),
    'time': (dt.time, '08:30:00Z'),
    'datetime': (dt.datetime, '2026-03-01T12:00:00.250+01:00'),
    'timedelta': (dt.timedelta, dt.timedelta(days=1, hours=2, seconds=3)),
    'Path': (Path, '/var/log/a b.txt'),
    'UUID': (UUID, ID),
    'UUID4': (p.UUID4, ID),
    'EmailStr': (p.EmailStr, 'Ada.L+x@example.org'),
    'NameEmail': (p.NameEmail, 'Ada <ada@example.org>'),
    'HttpUrl': (p.HttpUrl, 'https://example.org:8443/a%20b?c=d#e'),
    'AnyUrl': (p.AnyUrl, 'mqtt://user@10.0.0.1/topic'),
    'IPv4Address': (ipaddress.IPv4Address, '192.168.0.10'),
    'IPv6Address': (ipaddress.IPv6Address, 'fe80::1'),
    'IPv4Network': (ipaddress.IPv4Network, '10.0.0.0/8'),
    'IPvAnyAddress': (p.IPvAnyAddress, '::1'),
    'Enum': (Colour, 'grün'),
    'IntEnum': (Level, 10),
    'Literal': (Literal['auto', 0, None], 0),
    'Optional': (Optional[str], None),
    'Union': (Union[int, str, list[int]], [1, 2]),
    'discriminated union': (Annotated[Union[Fan, Lamp], Field(discriminator='kind')], {'kind': 'lamp', 'on': True}),
    'list': (Annotated[list[Fan], Field(min_length=1, max_length=3)], [{'kind': 'fan', 'rpm': 900}]),
    'set of str': (set[str], {'a'}),
    'frozenset of Enum': (frozenset[Colour], {'red'}),
    'deque': (deque[int], [3, 3]),
    'tuple': (tuple[str, int, bool], ('a', 1, False)),
    'open tuple': (tuple[float, ...], (1.5, 2.0)),
    'NamedTuple': (Point, (1.0, -2.5)),
    'dict': (dict[str, int], {'living room': 21, '': 0}),
    'dict by Enum': (dict[Colour, bool], {'red': True}),
    'dict by pattern': (dict[Annotated[str, Field(pattern='^[a-z]+$')], float], {'abc': 0.5}),
    'sized dict': (Annotated[dict[str, Any], Field(min_length=1, max_length=2)], {'a': [None, {}]}),
    'TypedDict': (Reading, {'at': '2026-12-31'}),
    'recursive model': (Zone, {'name': 'a', 'zones': [{'name': 'b'}]}),
    'alias, extra forbidden': (Closed, {'user-id': 7}),
    'extra allowed': (Open, {'name': 'a', 'more': 1}),
}

cases = []
for name, (annotation, value) in TYPES.items():
    model = p.create_model('Answer', value=(annotation, ...))
    text = model(value=value).model_dump_json(by_alias=True)
    cases.append(json.dumps({'name': name, 'schema': model.model_json_schema(), 'text': text}))
(Path(__file__).parent.parent / 'expected/pydantic.json').write_text('[\n' + ',\n'.join(cases) + '\n]\n')
print(len(cases), 'schemas from pydantic', p.VERSION)
