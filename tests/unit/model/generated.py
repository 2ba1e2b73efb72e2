"""Values of any stored or queued type, made from its annotations, so that a new field is covered at once."""

from functools import cache

from hypothesis import strategies as st
from msgspec import inspect

from tests.unit.templates.support import JSON_DATA


@cache
def instances(kind):
    return _values(inspect.type_info(kind))


def _first(*bounds):
    return next(bound for bound in bounds if bound is not None)


def _values(info):
    match info:
        case inspect.StructType(cls=cls, fields=fields):
            required = {field.name: _values(field.type) for field in fields if field.required}
            optional = {field.name: _values(field.type) for field in fields if not field.required}
            return st.fixed_dictionaries(required, optional=optional).map(lambda given: cls(**given))
        case inspect.NamedTupleType(cls=cls, fields=fields):
            return st.builds(cls, *(_values(field.type) for field in fields))
        case inspect.UnionType(types=types):
            return st.one_of(*map(_values, types))
        case inspect.VarTupleType(item_type=item, min_length=least):
            return st.lists(_values(item), min_size=least or 0, max_size=2).map(tuple)
        case inspect.FrozenSetType(item_type=item):
            return st.frozensets(_values(item), max_size=2)
        case inspect.TupleType(item_types=items):
            return st.tuples(*map(_values, items))
        case inspect.DictType(key_type=key, value_type=value):
            return st.dictionaries(_values(key), _values(value), max_size=2)
        case inspect.EnumType(cls=cls):
            return st.sampled_from(cls)
        case inspect.LiteralType(values=values):
            return st.sampled_from(values)
        case inspect.StrType(pattern=None, min_length=least):
            return st.text(min_size=least or 0, max_size=8)
        case inspect.StrType(pattern=pattern):
            return st.from_regex(pattern, alphabet=st.characters(codec="ascii"))
        case inspect.IntType(ge=least, le=most):
            return st.integers(_first(least, -(2**63)), _first(most, 2**63 - 1))
        case inspect.FloatType(ge=least, gt=above, le=most):
            return st.floats(_first(least, above, -1e12), _first(most, 1e12), exclude_min=above is not None)
        case inspect.BytesType(min_length=least):
            return st.binary(min_size=least or 0, max_size=8)
        case inspect.BoolType():
            return st.booleans()
        case inspect.NoneType():
            return st.none()
        case inspect.AnyType():
            return JSON_DATA
    raise TypeError(f"no values are made for {info}")
