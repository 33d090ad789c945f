"""A transform as functions for PostgreSQL with pgvector."""

import re
from typing import NamedTuple

import numpy as np

from abtt.api.plain_form import refuse_lengths
from abtt.errors import UsageError
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import BIT2, PLANE_STEP
from abtt.store.npz import transform_id

_SUFFIXES = ("", "_floats", "_query", "_score")
_LONGEST_NAME = 63 - max(map(len, _SUFFIXES))  # PostgreSQL would cut a longer one
_MOST_VALUES = 16_000  # of a vector
# A row is scored by counting bits, which is many times quicker than making floats of it. For that,
# each value of a query is rounded to this many bits, which moves a cosine by about 1e-4.
_QUERY_BITS = 12
_LEVELS = 2**_QUERY_BITS - 1
_FIXED_POINT = 2**30

# One statement, so that it is all or nothing however it is sent. A restore empties the search
# path, so the functions keep the one that is set here.
_FILE = """\
-- Written by abtt export, for PostgreSQL 14 and pgvector 0.7 or newer. Load it with psql -f.
DO $load$
DECLARE
  old_path text := current_setting('search_path');
  pgvector text := (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'vector');
  others text;
  hint text;
BEGIN
IF pgvector IS NULL THEN
  RAISE 'this database lacks pgvector' USING HINT = 'Run CREATE EXTENSION vector.';
ELSIF current_schema IS NULL THEN
  RAISE 'there is no schema for the functions' USING HINT = 'Set the search_path.';
END IF;
PERFORM set_config('search_path', format('%I, %s, pg_temp', current_schema, pgvector), true);
PERFORM pg_advisory_xact_lock(hashtext('abtt {name}'));
SELECT string_agg(oid::regprocedure::text, ', ') INTO others FROM pg_proc
WHERE proname IN ({names}) AND strpos(prosrc, '{mark}') = 0
  AND pronamespace IN (quote_ident(current_schema)::regnamespace, pgvector::regnamespace);
IF others IS NOT NULL THEN
  RAISE 'the name {name} is taken by another transform or function: %', others USING HINT =
    'Export under another name. Or, if no index or column holds their results, drop those first.';
END IF;
{functions}
PERFORM set_config('search_path', old_path, true);
EXCEPTION WHEN OTHERS THEN  -- or else the error would quote the whole matrix
  GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
  RAISE USING MESSAGE = SQLERRM, ERRCODE = SQLSTATE,
    HINT = ltrim(hint || ' Nothing was changed.');
END $load$;
"""


class _Function(NamedTuple):
    suffix: str
    signature: str
    body: str
    settings: str = "SET search_path FROM CURRENT"


def sql_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def function_name(stem: str) -> str:
    """For a file's name without its .sql. In lower case, as SQL reads a name without quotes."""
    name = re.sub(r"[-. ]", "_", stem).lower()
    if not re.fullmatch(rf"[a-z_][a-z0-9_]{{0,{_LONGEST_NAME - 1}}}", name):
        raise UsageError(
            f"the SQL function is named after its file, and {stem!r} cannot be its name",
            f"Use up to {_LONGEST_NAME} of a-z, 0-9 and _, with no digit first, as in small.sql.",
        )
    return name


def column_type(affine: AffineMap) -> str:
    """Of a column that holds its results."""
    dim, dtype = affine.output_dim, affine.dtype or "float32"
    if dtype == "bit2":
        return f"bit({8 * BIT2.row_bytes(dim)})"
    kinds = {"float32": "vector", "float16": "halfvec", "bit": "bit"}
    if dtype not in kinds:
        raise UsageError(
            f"this transform stores {dtype}, for which pgvector has no type",
            "Fit with --dtype bit2, bit, float16 or float32, or use tune --for pgvector.",
        )
    return f"{kinds[dtype]}({dim})"


def _vector(values: np.ndarray) -> str:
    return f"'[{','.join(values.astype(np.float32).astype(str))}]'::vector"


def _filled(value: object, dim: int) -> str:
    return f"array_fill(({value})::real, ARRAY[{dim}])::vector"


def _product(row: str, matrix: np.ndarray) -> str:
    products = (f"\n    inner_product({row}, {_vector(column)})" for column in matrix.T)
    return f"ARRAY[{','.join(products)}]::vector"


def _floats(affine: AffineMap, name: str) -> _Function:
    """The steps of `AffineMap.__call__`. For bit2, the part along the mean comes last."""
    is_bit2 = affine.dtype == "bit2"
    mean = affine.mean.astype(np.float32)
    offset = affine.offset + affine.linear(mean - affine.mean)
    steps = [
        f"IF vector_dims(x) <> {affine.dim} THEN RAISE data_exception USING MESSAGE =\n"
        f"    '{name} takes vectors of {affine.dim} dimensions, not ' || vector_dims(x); END IF"
    ]
    if affine.restores_zero_rows:
        zeros = _filled(0, affine.output_dim + is_bit2)
        steps.append(f"IF vector_norm(x) = 0 THEN RETURN {zeros}; END IF")
    steps.append(f"y := x - {_vector(mean)}")
    if len(affine.components):
        steps.append(f"along := {_product('y', affine.components.T * affine.shrink)}")
        steps.append(f"y := y - {_product('along', affine.components)}")
    if affine.matrix is not None:
        steps.append(f"y := {_product('y', affine.matrix)}")
    if offset.any():
        steps.append(f"y := y + {_vector(offset)}")
    if is_bit2:
        direction = 0 * mean if affine.mean_direction is None else affine.mean_direction
        steps.append(f"y := y || {_product('x', direction[:, None])}")
    steps.append("RETURN l2_normalize(y)" if affine.normalize else "RETURN y")
    lines = "".join(f"  {step};\n" for step in steps)
    body = f"DECLARE y vector; along vector;\nBEGIN\n{lines}END"
    return _Function("_floats", "(x vector) RETURNS vector", body)


def _two_planes(floats: str, dim: int) -> str:
    """The steps of the value type bit2."""
    padding = f" || B'{'0' * (-dim % 8)}'" * bool(dim % 8)
    return f"""\
DECLARE
  whole vector := l2_normalize({floats});
  y vector := subvector(whole, 1, {dim});
  step real := {PLANE_STEP} * vector_norm(y) / sqrt({dim});
  steps vector := {_filled("step", dim)};
  signs varbit := binary_quantize(y);
  finer varbit := binary_quantize(y - steps) | (~signs & binary_quantize(y + steps));
  product float8 := (
    SELECT sum(abs(v) * CASE WHEN abs(v) > step THEN 3 ELSE 1 END) FROM unnest(y::real[]) AS v);
  scale real := coalesce(vector_norm(y) ^ 2 / nullif(product, 0), 0);
BEGIN
  RETURN signs{padding} || finer{padding} ||
    ('x' || encode(float4send(scale) || float4send((whole::real[])[{dim + 1}]), 'hex'))::bit(64);
END"""


def _query(floats: str, dim: int, is_bit2: bool) -> _Function:
    """Its signs, its planes from the lowest and, for bit2, its part along the mean."""
    plane = "plane || plane || plane" if is_bit2 else "plane"
    along = f" || ((whole::real[])[{dim + 1}] * {_FIXED_POINT})::int::bit(32)::varbit" * is_bit2
    body = f"""\
DECLARE
  whole vector := l2_normalize({floats});
  y vector := subvector(whole, 1, {dim});
  -- Adding big and taking it away rounds to a whole number, and twice big to an even one.
  big vector := {_filled(3 * 2**22, dim)};
  middle vector := {_filled(_LEVELS / 2, dim)};
  levels vector := y * middle + middle + big - big + {_filled(0.5, dim)};
  planes varbit[] := ARRAY[binary_quantize(y)];
  plane varbit;
BEGIN
  FOR i IN 1..{_QUERY_BITS} LOOP
    big := big + big;
    plane := binary_quantize(levels + big - big - levels);
    planes := planes || ({plane});
  END LOOP;
  RETURN planes{along};
END"""
    return _Function("_query", "(x vector) RETURNS varbit[]", body)


def _float_at(start: int) -> str:
    """The float32 in those bits of `code`, which SQL has no function to read."""
    bits = f"substring(code, {start + 1}, 32)::int"
    return (
        f"(1 - 2 * get_bit(code, {start})) * ({bits} & 8388607 | 8388608)\n"
        f"    * 2::float8 ^ (({bits} >> 23 & 255) - 150)"
    )


def _score(dim: int, is_bit2: bool) -> _Function:
    """An estimate of the cosine. The signs count twice, since a value of bit2 is 2 s1 + s0."""
    plane_bits, signs = dim + -dim % 8, f"substring(code, 1, {dim})"
    counts = (f"{2**i} * bit_count(bits # query[{i + 2}])" for i in range(_QUERY_BITS))
    differing = "\n    + ".join(counts)
    product = f"({3 * dim if is_bit2 else dim} - ({differing}) * {2 / _LEVELS}::float8)"
    if is_bit2:
        bits = f"{signs} || {signs} || substring(code, {plane_bits + 1}, {dim})"
        along = f"query[{_QUERY_BITS + 2}]::bit(32)::int / {_FIXED_POINT}::float8"
        scale, mean = _float_at(2 * plane_bits), _float_at(2 * plane_bits + 32)
        score = f"{product}\n    * {scale}\n    + {mean} * {along}"
    else:
        bits, score = "code", f"{product} / sqrt({dim})"
    body = f"DECLARE bits varbit := {bits};\nBEGIN\n  RETURN {score};\nEND"
    # It calls only PostgreSQL's own functions, and setting a path would slow each row.
    return _Function("_score", "(code bit, query varbit[]) RETURNS float8", body, settings="")


def _functions(affine: AffineMap, name: str) -> list[_Function]:
    kind, dim = column_type(affine).partition("(")[0], affine.output_dim
    if kind == "vector":
        return [_floats(affine, name)._replace(suffix="")]
    floats, is_bit2 = f"{sql_name(f'{name}_floats')}(x)", affine.dtype == "bit2"
    stored = f"binary_quantize({floats})" if kind == "bit" else f"{floats}::halfvec"
    body = _two_planes(floats, dim) if is_bit2 else f"BEGIN RETURN {stored}; END"
    functions = [
        _floats(affine, name),
        _Function("", f"(x vector) RETURNS {kind}", body),
    ]
    return functions + [_query(floats, dim, is_bit2), _score(dim, is_bit2)] * (kind == "bit")


def sql_bytes(affine: AffineMap, name: str) -> bytes:
    """`name` is from `function_name`."""
    refuse_lengths(affine, "a SQL function")
    if max(affine.dim, affine.output_dim + (affine.dtype == "bit2")) > _MOST_VALUES:
        raise UsageError(
            f"pgvector's vectors hold at most {_MOST_VALUES:,} values", "Export to .onnx instead."
        )
    mark = f"abtt transform {transform_id(affine)} as {affine.dtype or 'float32'}."
    functions = "\n".join(
        f"CREATE OR REPLACE FUNCTION {sql_name(name + each.suffix)}{each.signature}\n"
        f"LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE {each.settings}\n"
        f"AS $body$ -- {mark}\n{each.body} $body$;"
        for each in _functions(affine, name)
    )
    names = ", ".join(f"'{name}{suffix}'" for suffix in _SUFFIXES)
    return _FILE.format(name=name, names=names, mark=mark, functions=functions).encode()
