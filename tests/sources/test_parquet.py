"""`tfra.ParquetDataset`, beside pyarrow."""

import base64
import datetime
import decimal
import json
import math
import os
import sys
from pathlib import Path

import clusters
import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest
import tensorflow as tf
from support import listed, numbers, plain, run_python

import tfra
from tfra.cli import main
from tfra.sources.parquet import row_groups

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

NAN = "NaN"  # stands for it in comparisons


def write(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return str(path)


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [comparable(item) for item in value]
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, decimal.Decimal):
        return float(value)
    return NAN if value is None or (isinstance(value, float) and math.isnan(value)) else value


def rows_of(*arguments, **options):
    return comparable(listed(tfra.ParquetDataset(*arguments, **options)))


def as_pyarrow_reads(path, name):
    column = pq.read_table(path, columns=[name], partitioning=None)[name]
    return comparable(
        (column.cast("int64") if pa.types.is_timestamp(column.type) else column).to_pylist()
    )


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(row_groups, "_PIECE_ROWS", 7)


@pytest.fixture
def clicks():
    """Three files of 100 rows, in row groups of 20."""
    for part in range(3):
        ids = np.arange(100 * part, 100 * part + 100)
        columns = {"id": ids, "price": ids / 4, "clicked": ids % 10 == 0, "user": ids // 6}
        write(f"clicks/part-{part}.parquet", columns, row_group_size=20)
    return "clicks"


# Values

REFUSED = {
    ("nested_lists.snappy", "a"): "more levels",
    ("nested_maps.snappy", "a"): "no type for map",
    ("null_list", "emptylist"): "all its values are null",
    ("datapage_v2.snappy", "a"): "strings are missing",
    ("datapage_v2.snappy", "e"): "a list is missing",
}


def test_the_public_files(corpus):
    paths, refused = sorted((corpus.parent / "parquet").glob("*.parquet")), set()
    assert len(paths) >= 11
    for path in paths:
        for name in pq.read_schema(path).names:
            if cause := REFUSED.get((path.stem, name)):
                with pytest.raises((ValueError, tf.errors.OpError), match=f'"{name}": .*{cause}'):
                    rows_of(path, name)
                refused.add((path.stem, name))
            else:
                assert rows_of(path, name) == as_pyarrow_reads(path, name), (path.name, name)
    assert refused == REFUSED.keys()


def random_values(rng, kind, count, nulls):
    """Python's values for pyarrow, and those that tfra is to give."""

    def one(kind):
        if pa.types.is_struct(kind):
            fields = {field.name: one(field.type) for field in kind}
            return tuple({name: pair[n] for name, pair in fields.items()} for n in range(2))
        if pa.types.is_nested(kind):
            items = [
                one(kind.value_type) for _ in range(getattr(kind, "list_size", rng.integers(4)))
            ]
            return [pair[0] for pair in items], [pair[1] for pair in items]
        number = int(rng.integers(100))
        if rng.random() < nulls:
            return None, None
        if pa.types.is_decimal(kind):
            return decimal.Decimal(number) / 100, number / 100
        if pa.types.is_boolean(kind):
            return (number > 50,) * 2
        is_plain = pa.types.is_primitive(kind)
        return (number if is_plain else "é" * (number % 4) + str(number),) * 2

    pairs = [one(kind) for _ in range(count)]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


SCALARS = [
    *(pa.bool_(), pa.int8(), pa.uint16(), pa.int32(), pa.int64(), pa.uint64()),
    *(pa.float32(), pa.float64(), pa.date32()),
    *(pa.string(), pa.large_string(), pa.binary(), pa.decimal128(9, 2), pa.timestamp("us")),
    pa.dictionary(pa.int32(), pa.string()),
]
NESTINGS = [
    *[lambda kind: kind] * 3,
    pa.list_,
    pa.large_list,
    lambda kind: pa.list_(kind, 3),
    lambda kind: pa.list_(pa.list_(kind, 2), 3),
    lambda kind: pa.list_(pa.list_(kind, 2)),
    lambda kind: pa.list_(pa.list_(kind), 2),
    lambda kind: pa.list_(pa.list_(kind)),
    lambda kind: pa.struct({"x": kind, "y": pa.struct({"z": pa.list_(kind)})}),
]


def with_nulls_as(default, value):
    if isinstance(value, dict):
        return {key: with_nulls_as(default, item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_nulls_as(default, item) for item in value]
    return default if value is None else value


@pytest.mark.parametrize("seed", range(30))
def test_random_tables(seed, small_pieces):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 40, rng.integers(1, 4)) + np.array(1)
    arrays, expected, defaults = {}, {}, {}
    for name in "abc":
        scalar = SCALARS[rng.integers(len(SCALARS))]
        kind = NESTINGS[rng.integers(len(NESTINGS))](scalar)
        given, wanted = random_values(rng, kind, lengths.sum(), rng.choice([0, 0.2]))
        if not (pa.types.is_primitive(scalar) or pa.types.is_decimal(scalar)):
            defaults[name] = "?"
        elif rng.random() < 0.5:
            defaults[name] = 1
        elif kind != scalar:
            defaults[name] = float("nan")
        arrays[name], expected[name] = (
            pa.array(given, kind),
            with_nulls_as(defaults.get(name), wanted),
        )
    for part, (length, end) in enumerate(zip(lengths, lengths.cumsum(), strict=True)):
        write(
            f"table/{part}.parquet",
            {
                name: arrays[name][end - length : end]
                for name in rng.permutation(list("abc")).tolist()
            },
            row_group_size=rng.integers(1, 30),
            compression=str(rng.choice(["none", "snappy", "gzip", "zstd", "lz4", "brotli"])),
            data_page_version=str(rng.choice(["1.0", "2.0"])),
            use_dictionary=bool(rng.integers(2)),
        )
    rows = comparable([{name: expected[name][n] for name in "abc"} for n in range(lengths.sum())])
    data = tfra.ParquetDataset("table", defaults=defaults, stage=["auto", False][seed % 2])
    order = listed(numbers(len(rows)).shuffle(seed=1))
    assert comparable(listed(data)) == rows
    assert comparable(listed(data.shuffle(seed=1))) == [rows[n] for n in order]
    assert comparable(plain(data[order[0]])) == rows[order[0]]


def test_columns_in_any_structure():
    user = pa.array([{"age": 3, "tags": ["a", "b"]}, {"age": 4, "tags": []}])
    write("a.parquet", {"id": [1, 2], "user": user, "a/b": [5, 6], "c.d": [7, 8]})
    assert rows_of("a.parquet", "id") == [1, 2]
    assert rows_of("a.parquet", (("a/b", "c.d"), {"n": "user/age"}))[1] == [[6, 8], {"n": 4}]
    assert rows_of("a.parquet", "user")[0] == {"age": 3, "tags": [b"a", b"b"]}
    batch = next(iter(tfra.ParquetDataset("a.parquet", "user/tags").shuffle(1).batch(2)))
    assert batch.to_list() == [[b"a", b"b"], []]
    with pytest.raises(
        ValueError, match=r'no column "usr". Did you mean "user"\? It has: id, user'
    ):
        tfra.ParquetDataset("a.parquet", "usr")


def test_a_list_of_structs_is_a_dict_of_lists_and_a_tensor_keeps_its_shape():
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 2, 3))
    write("a.parquet", {"boxes": [[{"x": 1, "y": 2}, {"x": 3, "y": 4}], []], "tensor": tensor})
    first = {"boxes": {"x": [1, 3], "y": [2, 4]}, "tensor": [[0, 1, 2], [3, 4, 5]]}
    assert rows_of("a.parquet")[0] == first


def test_times_have_one_unit_over_all_files():
    write(
        "t/0.parquet", {"at": pa.array([2], pa.timestamp("ms")), "day": [datetime.date(1970, 1, 9)]}
    )
    write(
        "t/1.parquet", {"at": pa.array([5], pa.timestamp("us")), "day": [datetime.date(1970, 1, 2)]}
    )
    assert rows_of("t", ("at", "day")) == [[2000, 8], [5, 1]]
    assert "counted in us" in tfra.ParquetDataset("t").explain()


def test_sparks_times_never_wrap_around():
    times = {"at": [datetime.datetime(1970, 1, 1, 0, 0, 1), datetime.datetime(9999, 12, 31)]}
    write("a.parquet", times, use_deprecated_int96_timestamps=True, row_group_size=1)
    data = tfra.ParquetDataset("a.parquet", "at")
    assert data[0] == 10**9
    with pytest.raises(tf.errors.OpError, match=r'a\.parquet: column "at" has a time outside'):
        data[1]


# Nulls


def test_a_null_in_any_file_makes_floats_of_all():
    write("t/0.parquet", {"n": pa.array([1, 2], pa.int32()), "ok": [True, False]})
    write("t/1.parquet", {"n": pa.array([None, 4], pa.int32()), "ok": [None, None]})
    assert rows_of("t", ("n", "ok")) == [[1, 1], [2, 0], [NAN, NAN], [4, NAN]]
    assert tfra.ParquetDataset("t", "n").element_spec.dtype == tf.float64
    kept = tfra.ParquetDataset("t", "n", defaults={"n": -1})
    assert (kept.element_spec.dtype, listed(kept)) == (tf.int32, [1, 2, -1, 4])


@pytest.mark.parametrize(
    ("values", "statistics", "cause", "default", "cured"),
    [
        (["a", None], True, "strings are missing", "?", [b"a", b"?"]),
        (["a", None], False, "strings are missing", "?", [b"a", b"?"]),
        ([2**53 + 1, None], True, "would round 9007199254740993", 0, [2**53 + 1, 0]),
        ([1, None], False, "footer does not tell", 0, [1, 0]),
        ([1, None], False, "or float.'nan'.", float("nan"), [1, NAN]),
        ([[1], None], True, "a list is missing", [], [[1], []]),
        ([[1, None], []], True, "a value is missing", 0, [[1, 0], []]),
    ],
)
def test_a_null_is_never_taken_for_data(values, statistics, cause, default, cured):
    write("a.parquet", {"x": values}, write_statistics=statistics)
    for shuffle in (1, None):
        with pytest.raises(
            (ValueError, tf.errors.OpError), match=f'a.parquet: column "x": .*{cause}'
        ):
            listed(tfra.ParquetDataset("a.parquet").shuffle(shuffle))
    assert rows_of("a.parquet", "x", defaults={"x": default}) == cured


def test_a_null_struct_and_an_empty_list():
    write("t/0.parquet", {"user": [{"age": 3}, None], "ids": [[], [1]]})
    write("t/1.parquet", {"user": [None], "ids": [[]]})  # pyarrow finds no types for these
    assert rows_of("t", ("user", "ids")) == [
        [{"age": 3}, []],
        [{"age": NAN}, [1]],
        [{"age": NAN}, []],
    ]
    assert tfra.ParquetDataset("t", "ids").element_spec.dtype == tf.int64


def test_defaults_are_checked_and_each_has_a_staged_copy_of_its_own():
    write("a.parquet", {"n": pa.array([None] * 9 + [1], pa.uint8())})
    for default in (5, 6):
        data = tfra.ParquetDataset("a.parquet", "n", defaults={"n": default}, stage=True)
        assert listed(data) == [default] * 9 + [1]
    with pytest.raises(ValueError, match=r"its default is -1\. Give one uint8"):
        tfra.ParquetDataset("a.parquet", defaults={"n": -1})
    with pytest.raises(ValueError, match='no column "m"'):
        tfra.ParquetDataset("a.parquet", defaults={"m": 1})


# Folders

FRAME = pd.DataFrame(
    {"id": range(6), "year": [2020, 2021] * 3, "city": ["São Paulo", "a/b=c", "Oslo"] * 2}
)


def by_duckdb(folder):
    duckdb.from_df(FRAME).write_parquet(folder, partition_by=["year", "city"])


def as_spark_does(folder):
    FRAME.to_parquet(folder, partition_cols=["year", "city"])
    for name in ("_SUCCESS", "._SUCCESS.crc", "_committed_1", "README.md"):
        Path(folder, name).touch()
    write(f"{folder}/_temporary/0/part-9.parquet", {"id": [99]})
    write(f"{folder}/part-00000.snappy.parquet", {"id": pa.array([], pa.float64())})


@pytest.mark.parametrize(
    "writer",
    [
        lambda folder: FRAME.to_parquet(folder, partition_cols=["year", "city"]),
        lambda folder: polars.from_pandas(FRAME).write_parquet(
            folder, partition_by=["year", "city"]
        ),
        by_duckdb,
        as_spark_does,
    ],
    ids=["pandas", "Polars", "DuckDB", "Spark"],
)
def test_folders_with_partition_columns(writer):
    writer("t")
    for files in ("t", "t/", Path("t").resolve(), "t/**"):
        rows = sorted(rows_of(files), key=lambda row: row["id"])
        assert rows == comparable(FRAME.to_dict("records"))
    assert rows_of("t/year=2021", "year") == [2021] * 3


def test_a_partition_of_nulls_and_a_part_with_no_suffix():
    write("t/n=1/000000_0", {"id": [0]})
    write("t/n=__HIVE_DEFAULT_PARTITION__/000000_0", {"id": [1]})
    assert rows_of("t", ("id", "n")) == [[0, 1], [1, NAN]]


def test_pandas_categories_and_indexes():
    Path("t").mkdir()
    pd.DataFrame({"kind": pd.Categorical(["b", "a"])}, index=[7, 5]).to_parquet("t/0.parquet")
    pd.DataFrame({"kind": pd.Categorical(["c", "b"])}, index=[1, 9]).to_parquet("t/1.parquet")
    assert rows_of("t") == [{"kind": kind} for kind in (b"b", b"a", b"c", b"b")]
    pd.DataFrame({"n": [1]}, index=pd.Index([4], name="id")).to_parquet("named.parquet")
    assert rows_of("named.parquet") == [{"id": 4, "n": 1}]


def test_the_splits_in_a_folder_of_hugging_faces_are_not_joined():
    write("repo/data/train-00000-of-00001.parquet", {"id": [1]})
    write("repo/data/test-00000-of-00001.parquet", {"id": [2]})
    with pytest.raises(ValueError, match=r"several splits.*'repo/data/train-\*-of-\*.parquet'"):
        tfra.ParquetDataset("repo")
    assert rows_of("repo/data/train-*-of-*.parquet", "id") == [1]
    assert rows_of("repo/**", "id") == [2, 1]


def test_splits_of_any_name_are_told_by_their_shards():
    for split in ("train_sft", "train_gen"):
        write(f"repo/{split}-00000-of-00001.parquet", {"id": [1]})
    with pytest.raises(ValueError, match="several splits"):
        tfra.ParquetDataset("repo")


def test_a_glob_takes_the_folders_that_it_matches_and_no_backups():
    write("t/a.parquet/part-0.parquet", {"id": [1]})
    write("t/b.parquet", {"id": [2]})
    write("t/b.parquet.bak", {"id": [3]})
    Path("t/b.parquet.md5").write_text("0123")
    assert rows_of("t/*.parquet", "id") == rows_of("t", "id") == [1, 2]


def test_partition_values_that_only_look_like_nulls():
    for n, text in enumerate(["", "NULL", "a"]):
        write(f"texts/k={text}/more/0.parquet", {"id": [n]})
    assert sorted(rows_of("texts", "k")) == [b"", b"NULL", b"a"]
    for text in ("1", "NULL"):
        write(f"numbers/k={text}/0.parquet", {"id": [0]})
    assert rows_of("numbers", "k") == [1, NAN]


def test_a_field_that_some_lists_of_structs_lack_is_refused():
    write("t/0.parquet", {"boxes": [[{"x": 1}, {"x": 2}]]})
    write("t/1.parquet", {"boxes": [[{"x": 3, "y": 5}]]})
    with pytest.raises(ValueError, match=r"lists of t/0\.parquet lack it"):
        tfra.ParquetDataset("t", defaults={"boxes/y": -1})
    assert rows_of("t", "boxes/x") == [[1, 2], [3]]


def test_a_delta_table_is_refused():
    write("t/part-0.parquet", {"id": [1]})
    write("t/_delta_log/0.checkpoint.parquet", {"add": [1]})
    with pytest.raises(ValueError, match="Delta"):
        tfra.ParquetDataset("t")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"x": ["a"]}, "it is int64 in t/0.parquet, but string in t/1.parquet"),
        ({"x": [[1]]}, "but a list of int64 in t/1.parquet"),
        ({}, "t/1.parquet lacks it"),
        ({"x": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))}, "no type for map"),
    ],
)
def test_a_column_that_gives_no_tensor_can_be_left_out(other, cause):
    write("t/0.parquet", {"id": [0], "x": [1]})
    write("t/1.parquet", {"id": [1], **other})
    with pytest.raises(ValueError, match=rf"column \"x\": .*{cause}.*columns=\('id',\)"):
        tfra.ParquetDataset("t")
    assert rows_of("t", columns=("id",)) == [[0], [1]]


def test_a_default_stands_in_for_a_column_that_older_files_lack():
    write("t/0.parquet", {"id": [0]})
    write("t/1.parquet", {"id": [1], "x": [5]})
    assert rows_of("t", "x", defaults={"x": 0}) == [0, 5]


# Bad files


class PlainKeys(encryption.KmsClient):
    def __init__(self, _):
        super().__init__()

    def wrap_key(self, key, _):
        return base64.b64encode(key)

    def unwrap_key(self, wrapped, _):
        return base64.b64decode(wrapped)


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_an_encrypted_file(plaintext_footer):
    settings = encryption.EncryptionConfiguration(
        footer_key="f", column_keys={"k": ["id"]}, plaintext_footer=plaintext_footer
    )
    keys = encryption.CryptoFactory(PlainKeys)
    properties = keys.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    write("a.parquet", {"id": [1]}, encryption_properties=properties)
    with pytest.raises(ValueError, match=r"a\.parquet: the file is encrypted"):
        tfra.ParquetDataset("a.parquet")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[:-100], "cut off"),
        (lambda content: b"", "is empty"),
        (lambda content: b"id,price\n1,2\n", "not a Parquet file"),
        (lambda content: content[:-200] + bytes(192) + content[-8:], "is damaged"),
    ],
)
def test_a_bad_part_is_named(clicks, change, cause):
    part = Path("clicks/part-1.parquet")
    part.write_bytes(change(part.read_bytes()))
    with pytest.raises((OSError, ValueError), match=f"clicks/part-1.parquet.*{cause}"):
        tfra.ParquetDataset(clicks)


def test_a_footer_on_which_pyarrow_would_end_the_process():
    write("a.parquet", {"id": pa.array([7], pa.int32())}, compression="none", store_schema=False)
    content = Path("a.parquet").read_bytes()
    int32_in_the_schema = b"\x15\x02\x25\x02\x18\x02id"
    as_int64 = b"\x15\x04" + int32_in_the_schema[2:]
    assert content.count(int32_in_the_schema) == 1
    Path("a.parquet").write_bytes(content.replace(int32_in_the_schema, as_int64))
    with pytest.raises(OSError, match=r"a\.parquet is damaged"):
        listed(tfra.ParquetDataset("a.parquet"))


def write_with_a_damaged_row_group(path):
    """Rows 100 to 199 are lost."""
    options = {"row_group_size": 100, "write_page_checksum": True, "compression": "none"}
    write(path, {"id": np.arange(300)}, use_dictionary=False, **options)
    content = bytearray(Path(path).read_bytes())
    content[content.index(np.array([150, 151]).tobytes())] ^= 1
    Path(path).write_bytes(content)


@pytest.mark.parametrize("shuffle", [1, None])
def test_a_damaged_row_group_takes_no_other_with_it(shuffle):
    write_with_a_damaged_row_group("a.parquet")
    data = tfra.ParquetDataset("a.parquet", "id").shuffle(shuffle)
    with pytest.raises(tf.errors.OpError, match=r"a\.parquet is damaged"):
        listed(data)
    assert sorted(listed(data.ignore_errors())) == [*range(100), *range(200, 300)]


@pytest.mark.parametrize("shuffle", [1, None])
def test_a_changed_file_is_an_error_and_its_copy_is_not_used_again(shuffle):
    write("a.parquet", {"id": np.arange(50)})
    data = tfra.ParquetDataset("a.parquet", "id").shuffle(shuffle)
    listed(data)
    write("a.parquet", {"id": np.arange(50) + 100})
    with pytest.raises(tf.errors.OpError, match=r"a\.parquet: the file was changed"):
        listed(data)
    assert min(listed(tfra.ParquetDataset("a.parquet", "id").shuffle(shuffle))) == 100


def test_without_pyarrow_the_error_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"pip install 'tfra\[parquet\]'"):
        tfra.ParquetDataset("a.parquet")


# What other datasets have


def test_random_access_keys_and_sampling(clicks):
    data, ids = tfra.ParquetDataset(clicks), tfra.ParquetDataset(clicks, "id")
    assert len(data) == 300
    assert ids[[250, 3, 250, -1]].numpy().tolist() == [250, 3, 250, 299]
    assert data.keys()[150] == ("clicks/part-1.parquet", 50)
    clicked, users = data.map(lambda row: row["clicked"]), data.map(lambda row: row["user"])
    assert sum(n % 10 == 0 for n in listed(ids.split([0.8, 0.2], stratify=clicked)[1])) == 6
    train, val = ({n // 6 for n in listed(part)} for part in ids.split([0.8, 0.2], groups=users))
    assert (len(train | val), train & val) == (50, set())
    with pytest.raises(TypeError, match=r"data.map\(lambda row: row\['clicked'\]\)"):
        data.split([0.8, 0.2], stratify="clicked")
    assert sum(n % 10 == 0 for n in listed(ids.balance(clicked))) == 150


def test_block_shuffle_goes_by_row_group(clicks):
    order = listed(tfra.ParquetDataset(clicks, "id").block_shuffle(window=3, seed=0))
    assert sorted(order) == list(range(300))
    assert len({n // 20 for n in order[:60]}) == 3


@pytest.fixture
def decoded(monkeypatch):
    """The names and the number of rows of each piece that pyarrow decodes."""
    pieces, iter_batches = [], pq.ParquetFile.iter_batches

    def noting(*arguments, **options):
        for batch in iter_batches(*arguments, **options):
            pieces.append((batch.schema.names, batch.num_rows))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", noting)
    return pieces


def test_only_the_named_columns_are_decoded_once_and_in_pieces(clicks, decoded, small_pieces):
    data = tfra.ParquetDataset(clicks, ("id", "user")).shuffle().batch(32)
    assert "staged" in data.explain()
    assert not decoded
    for _ in range(2):
        assert sorted(n for ids, _ in listed(data) for n in ids) == list(range(300))
    assert {tuple(names) for names, _ in decoded} == {("id", "user")}
    assert (sum(rows for _, rows in decoded), max(rows for _, rows in decoded)) == (300, 7)


def test_a_pass_in_order_decodes_each_row_once_and_stages_nothing(clicks, decoded, small_pieces):
    data = tfra.ParquetDataset(clicks, "id").batch(5)
    assert "staged" not in data.explain()
    assert np.ravel(listed(data)).tolist() == list(range(300))
    assert sum(rows for _, rows in decoded) == 300


def test_a_server_is_asked_only_for_footers_and_the_named_columns(root, served):
    wide = np.random.default_rng(0).random(300_000)
    for year in (2020, 2021):
        write(f"t/year={year}/0.parquet", {"id": np.arange(len(wide)) % 7, "wide": wide})
    data = tfra.ParquetDataset(f"{served.url}/t/", ("year", "id"))
    years, ids = next(iter(data.shuffle().batch(len(data))))
    assert (np.bincount(years)[2020:].tolist(), np.sum(ids)) == ([300_000] * 2, 2 * 899_997)
    assert sum(served.sent) < os.path.getsize("t/year=2020/0.parquet") / 3


def test_a_folder_in_a_bucket(bucket):
    content = Path(write("a.parquet", {"id": [1, 2]})).read_bytes()
    bucket.put("t/n=5/part-0.parquet", content)
    bucket.put("t/_SUCCESS", b"")
    assert rows_of(f"{bucket.url}/t", ("id", "n")) == [[1, 5], [2, 5]]


@pytest.mark.slow
def test_two_workers_read_their_own_rows(clicks):
    workers = clusters.run("translated:rows_of_parquet", 2, folder=os.path.abspath(clicks))
    steps = [first + second for first, second in zip(*(w["ids"] for w in workers), strict=True)]
    assert steps == listed(numbers(300).shuffle(seed=0).batch(20))
    assert [worker["read"] for worker in workers] == [150, 150]


# The command line


def test_info_prints_code_that_runs(capsys):
    write("it's/n=1/0.parquet", {"id": [1, None], "text": ["a", None], "ids": [[1], []]})
    assert main(["info", "it's", "--json"]) == 0
    (info,) = json.loads(capsys.readouterr().out)
    types = {column["name"]: column["type"] for column in info["columns"]}
    assert types == {"id": "float64, NaN if missing", "text": None, "ids": "int64", "n": "int64"}
    assert comparable(listed(eval(info["python"]))) == [[1, [1], 1], [NAN, [], 1]]


def test_info_needs_no_tensorflow(clicks):
    code = """
        import sys, tfra.cli
        tfra.cli.main(["info", "clicks"])
        print("tensorflow" in sys.modules)
    """
    assert run_python(code).endswith("data = tfra.ParquetDataset('clicks')\nFalse\n")


def test_convert(capsys):
    columns = {"user": [{"age": 3}, None], "ids": [[1, 2], [3, 4]], "text": ["é", ""]}
    write("t/n=1/0.parquet", columns)
    assert main(["convert", "t", "a.h5"]) == 0
    converted = tfra.HDF5Dataset(
        "a.h5",
        {"user": {"age": "user/age"}, "ids": "ids", "text": "text", "n": "n"},
        as_bytes=["text"],
    )
    assert comparable(listed(converted)) == rows_of("t")
    write("b.parquet", {"text": ["a", None]})
    assert main(["convert", "b.parquet", "b.h5"]) == 1
    assert "tfra.write(path, tfra.ParquetDataset(" in capsys.readouterr().err
    assert not Path("b.h5").exists()


def test_verify_and_stage(clicks, capsys, decoded):
    write_with_a_damaged_row_group("a.parquet")
    assert main(["verify", clicks, "a.parquet"]) == 1
    good, bad, _ = capsys.readouterr().out.splitlines()
    assert good.startswith("clicks: OK, 300 records")
    assert "records 100 to 199 are bad" in bad
    assert main(["stage", clicks]) == 0
    decoded.clear()
    assert len(listed(tfra.ParquetDataset(clicks).shuffle())) == 300
    assert not decoded


@pytest.mark.parametrize("has_statistics", [True, False])
def test_integers_that_a_float_would_round_are_refused(has_statistics):
    write("a.parquet", {"n": [None, 1]})
    write("b.parquet", {"n": [2**53 + 1]}, write_statistics=has_statistics)
    with pytest.raises((ValueError, tf.errors.OpError), match="defaults") as refusal:
        listed(tfra.ParquetDataset("*.parquet", "n"))
    assert (refusal.type is ValueError) == has_statistics  # so before the first batch
    assert listed(tfra.ParquetDataset("*.parquet", "n", defaults={"n": 0})) == [0, 1, 2**53 + 1]


def test_times_of_day_durations_and_zones_are_counts_of_their_unit():
    columns = {
        "time": pa.array([datetime.time(0, 1)], pa.time32("ms")),
        "duration": pa.array([datetime.timedelta(minutes=2)], pa.duration("ms")),
        "moment": pa.array([180_000], pa.timestamp("ms", "Europe/Oslo")),
    }
    data = tfra.ParquetDataset(write("a.parquet", columns))
    assert listed(data) == [{"time": 60_000, "duration": 120_000, "moment": 180_000}]


def test_pieces_leave_the_cache_and_are_decoded_again(monkeypatch):
    monkeypatch.setattr("tfra.native.library.cache_budget", lambda: 1000)
    data = tfra.ParquetDataset(write("a.parquet", {"n": range(500)}, row_group_size=100), "n")
    places = [0, 499, 250, 1, 498]
    assert [int(data[place]) for place in places] == places
