"""Lines, records of one length and CSV rows, against tf.data's readers."""

import collections
import functools
import gzip
import random
import re
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from servers import write_wide
from support import run_python

import tfra
from tfra.plan.source import Source
from tfra.sources import offsets
from tfra.sources.csv import CsvReader
from tfra.sources.text import FixedLengthReader, TextLineReader
from tfra.storage.files import resolve

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

PACK = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}
BOM = b"\xef\xbb\xbf"
TYPES = [tf.int32, tf.int64, tf.float32, tf.float64, tf.string]


def write(*contents, compression=""):
    folder = Path(f"files-{len(list(Path().iterdir()))}")
    folder.mkdir()
    for n, content in enumerate(contents):
        (folder / f"{n}.txt").write_bytes(PACK[compression](content))
    return [str(folder / f"{n}.txt") for n in range(len(contents))]


def lines(names, compression="", stage=False):
    return TextLineReader(resolve(names), compression, stage)


def fixed(names, size, header=0, footer=0, compression="", stage=False):
    sizes = {"record_bytes": size, "header_bytes": header, "footer_bytes": footer}
    return FixedLengthReader(resolve(names), compression, stage, **sizes)


def csv(names, defaults, compression="", stage=False, **options):
    usual = {"header": False, "field_delim": b",", "use_quote_delim": True, "na_value": b""}
    usual |= {"select_cols": [], "exclude_cols": []}
    defaults = [tf.constant([], d) if isinstance(d, tf.DType) else tf.constant(d) for d in defaults]
    return CsvReader(
        resolve(names), compression, stage, record_defaults=defaults, **usual | options
    )


def dataset(reader):
    return tfra.Dataset(Source(reader))


def listed(data):
    return list(data.as_numpy_iterator())


def exactly(values):
    """Bytes, which tell the zeros apart and make a NaN equal itself."""
    return [each if isinstance(each, bytes) else each.tobytes() for each in values]


def their_outcomes(data):
    """Each element, or None in place of each error."""
    iterator, found = data.as_numpy_iterator(), []
    while True:
        try:
            found.append(exactly(tf.nest.flatten(next(iterator))))
        except StopIteration:
            return found
        except (tf.errors.InvalidArgumentError, UnicodeDecodeError):
            found.append(None)


def our_outcomes(reader):
    found = []
    for index in range(reader.length):
        try:
            found.append(exactly(column[0] for column in reader.read(np.array([index]))))
        except (tf.errors.InvalidArgumentError, ValueError) as error:
            assert ".txt" in str(error)
            found.append(None)
    good = [index for index, each in enumerate(found) if each is not None][::-1]
    together = zip(*reader.read(np.array(good, np.int64)), strict=True)
    assert list(map(exactly, together)) == [found[index] for index in good]
    return found


def test_random_lines(monkeypatch):
    rng = random.Random(0)
    pieces = [b"\n", b"\n", b"\r", b"\r\n", b"a", b"word", b" ", b"\0", b"\xff", b'"', BOM]
    for _ in range(100):
        monkeypatch.setattr(offsets, "_BLOCK_BYTES", rng.choice([1, 2, 5, 1000]))
        compression = rng.choice(["", "", "GZIP", "ZLIB"])
        contents = [b"".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(3)]
        names = write(*contents, compression=compression)
        expected = their_outcomes(tf.data.TextLineDataset(names, compression))
        assert our_outcomes(lines(names, compression)) == expected, contents


def test_random_records_of_one_length():
    rng = random.Random(0)
    for _ in range(40):
        size, header, footer = rng.randint(1, 9), rng.randrange(4), rng.randrange(4)
        compression = rng.choice(list(PACK))
        sizes = [header + size * rng.randrange(4) + footer for _ in range(3)]
        names = write(*(bytes(rng.choices(b"\0 a\n", k=n)) for n in sizes), compression=compression)
        theirs = tf.data.FixedLengthRecordDataset(names, size, header, footer, None, compression)
        ours = fixed(names, size, header, footer, compression)
        assert our_outcomes(ours) == their_outcomes(theirs)


def random_row(rng, count, delimiter):
    usual = [b"1", b"-25", b" 7 ", b'"3"', b"", b"NA", b"0"]
    odd = [b"2.5", b'"a,b"', b'"a""b"', b'"a\nb"', b'"\r\n"', b'""', b'"NA"', b"\0", b"\xff"]
    odd += [b'"', b'a"b', b'"a"b', b' "a"', b'"a" ', b'""""', b'"""', b"\r"]
    count += rng.choice([0] * 12 + [-1, 1, 2])
    fields = [rng.choice(usual if rng.random() < 0.85 else odd) for _ in range(count)]
    return delimiter.join(fields) + rng.choice([b"\n", b"\n", b"\r\n", b"\r", b"\n\n"])


def test_random_csv(monkeypatch):
    rng, outcomes = random.Random(0), []
    for _ in range(150):
        monkeypatch.setattr(offsets, "_BLOCK_BYTES", rng.choice([1, 2, 5, 1000]))
        count = rng.randint(1, 4)
        chosen = sorted(rng.sample(range(count + 1), rng.randint(1, count)))
        options = {
            "header": rng.random() < 0.4,
            "field_delim": bytes([rng.choice(b',,,,,;\t 1"\0\xff')]),
            "use_quote_delim": rng.random() < 0.8,
            "na_value": rng.choice([b"", b"NA", b"1"]),
        }
        options |= rng.choice([{}, {"select_cols": chosen}, {"exclude_cols": chosen}])
        width = len(chosen) if "select_cols" in options else count
        if "exclude_cols" in options:
            width = max(1, count - len(chosen))
        defaults = []
        for dtype in rng.choices([*TYPES, tf.string, tf.string], k=width):
            value = b"none\0" if dtype == tf.string else 9
            defaults.append(tf.constant(rng.choice([[], [value], [value], value]), dtype))
        contents = []
        for _ in range(2):
            rows = [random_row(rng, count, options["field_delim"]) for _ in range(rng.randrange(6))]
            last = b"8" + rng.choice([b"", b"\n", b"\r\n"])  # Empty last rows would be left out.
            contents.append(b"".join(rows) + last * bool(rows))
        compression = rng.choice(["", "", "", "GZIP", "ZLIB"])
        names = write(*contents, compression=compression)
        theirs = tf.data.experimental.CsvDataset(names, defaults, compression, **options)
        expected = their_outcomes(theirs)
        ours = csv(names, defaults, compression, **options)
        assert our_outcomes(ours) == expected, (contents, options, defaults)
        outcomes += expected
    assert 0.2 < outcomes.count(None) / len(outcomes) < 0.8


@pytest.mark.parametrize("dtype", TYPES[:4], ids=lambda dtype: dtype.name)
def test_spellings_of_numbers(dtype):
    rng = random.Random(0)
    texts = ["-0", "1e400", "-1e-400", "1e39", "1e-45", "4e-324", "0x1.8p1", "0" * 40 + "1"]
    texts += ["inf", "-Infinity", "nan", "-NaN", "nan(1)", "1_0", "\t1\v\f", "1\0", "１", "−1"]  # noqa: RUF001
    texts += [
        str(sign * 2**bits + step) for sign in (1, -1) for bits in (31, 63) for step in (-1, 0)
    ]
    # Their nearest doubles lie halfway between two floats.
    texts += ["16777217", "16777217.0000000001", "1.00000661611557", "8.00000524520874"]
    texts += ["".join(rng.choices("0011579..--+eExp f", k=rng.randint(1, 5))) for _ in range(700)]
    texts += [f"{rng.uniform(-1, 1) * 10 ** rng.randrange(9):.{n % 18}f}" for n in range(300)]
    names = write("\n".join(texts).encode())
    expected = their_outcomes(tf.data.experimental.CsvDataset(names, [dtype]))
    found = our_outcomes(csv(names, [dtype]))
    assert [t for t, a, b in zip(texts, found, expected, strict=True) if a != b] == []


@pytest.mark.parametrize("stage", [False, True])
def test_pipelines(stage):
    names = write(b"".join(b'%04d,"n""%04d",%d.5\r\n' % (n, n, n % 10) for n in range(500)))
    defaults = [tf.int64, tf.string, [0.0]]
    for reader, theirs in [
        (lines(names, stage=stage), tf.data.TextLineDataset(names)),
        (fixed(names, 20, stage=stage), tf.data.FixedLengthRecordDataset(names, 20)),
        (csv(names, defaults, stage=stage), tf.data.experimental.CsvDataset(names, defaults)),
    ]:
        ours, expected = dataset(reader), listed(theirs)
        assert (len(ours), ours.element_spec) == (500, theirs.element_spec)
        assert listed(ours) == expected
        np.testing.assert_equal(listed(ours.batch(64)), listed(theirs.batch(64)))
        shuffled = listed(ours.shuffle(seed=0))
        assert shuffled != expected == sorted(shuffled)


def test_other_options_never_find_the_same_index_or_staged_copy():
    names = write(b"".join(b"%03d;,NA\n" % n for n in range(100)))
    first = functools.partial(csv, names, stage=True, select_cols=[0])
    for reader, expected in [
        (first([[""]]), (b"000;",)),
        (first([[""]], header=True), (b"001;",)),
        (first([[""]], field_delim=b";"), (b"000",)),
        (first([[""]], select_cols=[1]), (b"NA",)),
        (first([["a"]], select_cols=[1], na_value=b"NA"), (b"a",)),
        (first([["b"]], select_cols=[1], na_value=b"NA"), (b"b",)),
        (fixed(names, 8, 0, 8, stage=True), b"000;,NA\n"),
        (fixed(names, 8, 8, 0, stage=True), b"001;,NA\n"),
    ]:
        assert listed(dataset(reader))[0] == expected


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (b"1\xff,a", r"column 0 holds '1\\xff', which is no int32"),
        (b",a", "column 0 has no value"),
        (b"1,a,b", "expected 2 fields, but the row has 3"),
        (b'1,a"', "a field that does not start with a quote"),
        (b'1,"a"b"', "a quote in a quoted field is single"),
        (b'1,"a', "a quoted field is never closed"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, problem):
    good = b'1,"two\r\nlines"\r2,%s\n' % (b"a" * 1000)
    names = write(b"n,text\n", b"n,text\n" + good * 100 + row + b"\n3,b\n")
    data = dataset(csv(names, [tf.int32, tf.string], header=True))
    for _ in range(2):
        with pytest.raises(tf.errors.InvalidArgumentError, match=rf"1\.txt: line 302: {problem}"):
            listed(data.batch(7))


def test_ignoring_errors_gives_the_rows_of_tf_data():
    names = write(b"", b'a"\n1\nx\n2\n\n3,4\n5\n"6\n7', b"a\n8")
    theirs = tf.data.experimental.CsvDataset(names, [tf.int32], header=True).ignore_errors()
    ours = dataset(csv(names, [tf.int32], header=True))
    assert listed(ours.ignore_errors()) == listed(theirs) == [(1,), (2,), (5,), (8,)]
    assert [x.tolist() for (x,) in listed(ours.ignore_errors().batch(3))] == [[1, 2, 5], [8]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"0\.txt: line 1: the file is empty"):
        listed(ours)


def test_a_file_that_is_not_whole_records():
    with pytest.raises(ValueError, match=r"0\.txt: its 4 bytes are not a header of 1, whole"):
        fixed(write(b"habc"), 2, 1)
    names = write(b"", b"habcf", b"hdef", compression="GZIP")
    data = dataset(fixed(names, 2, 1, 1, "GZIP"))
    with pytest.raises(ValueError, match=r"0\.txt: its 0 bytes.*ignore_errors"):
        listed(data)
    theirs = tf.data.FixedLengthRecordDataset(names, 2, 1, 1, compression_type="GZIP")
    assert listed(data.ignore_errors()) == listed(theirs.ignore_errors()) == [b"ab", b"de"]


def test_a_compressed_file_that_is_cut_off_gives_no_part_of_a_record():
    names = write(gzip.compress(b"111\n222\n333\n", 0)[:-10])
    for reader, expected in [
        (lines(names, "GZIP"), [b"111", b"222"]),
        (fixed(names, 4, compression="GZIP"), [b"111\n", b"222\n"]),
        (csv(names, [tf.int32], "GZIP", header=True), [(222,)]),
    ]:
        with pytest.raises(ValueError, match=r"0\.txt: the GZIP data .*no end.*ignore_errors"):
            listed(dataset(reader))
        assert listed(dataset(reader).ignore_errors()) == expected


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_remote_files(root, served, compression):
    Path("a").write_bytes(PACK[compression](b"1,a\n2,b\n"))
    url = f"http://127.0.0.1:{served.server_port}/a"
    by_range = TextLineReader(resolve(url, by_range=True), compression, "auto")
    assert listed(dataset(by_range)) == [b"1,a", b"2,b"]
    assert listed(dataset(fixed(url, 4, compression=compression))) == [b"1,a\n", b"2,b\n"]
    assert listed(dataset(csv(url, [tf.int32, tf.string], compression))) == [(1, b"a"), (2, b"b")]


def test_indexing_takes_eight_bytes_a_record():
    count = 4_000_000
    names = write(b"1\n" * count)
    for read in (lines, functools.partial(csv, defaults=[tf.int32])):
        tracemalloc.start()
        try:
            reader = read(names)
            kept, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert reader.length == count
        assert kept < count and peak < 11 * count  # A bytearray reserves an eighth more.


def test_files_are_indexed_once_and_again_after_a_change(monkeypatch):
    names = write(b"1\n" * 100)
    before = [lines(names), csv(names, [tf.int32])]
    with monkeypatch.context() as patch:
        patch.delattr(offsets, "blocks_of")
        assert lines(names).length == csv(names, [tf.int32]).length == 100
    Path(names[0]).write_bytes(b"22\n" * 90)
    assert listed(dataset(lines(names))) == [b"22"] * 90
    assert listed(dataset(csv(names, [tf.int32]))) == [(22,)] * 90
    for reader in before:
        with pytest.raises(tf.errors.OpError, match=r"0\.txt: the file was changed"):
            listed(dataset(reader))


# Files as people save them

TABLE = 'id,name,score\n1,a,0.5\n2,b,\n3,"c, d",2\n'
ROWS = [(1, b"a", 0.5), (2, b"b", 0.0), (3, b"c, d", 2.0)]


def table(content, **options):
    stock = tf.data.experimental.CsvDataset(write(content), [0, "", 0.0], header=True, **options)
    return tfra.from_dataset(stock)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("end", ["", "\n", "\n\n\n", ",,\n,,\n", ",,", " \n,,\n\n", "\x1a"])
@pytest.mark.parametrize("start", ["id", '\ufeff"id"'])
def test_empty_rows_at_the_end_are_no_records(start, end, newline):
    data = table((start + TABLE[2:] + end).replace("\n", newline).encode())
    assert (len(data), listed(data)) == (3, ROWS)


def test_they_are_none_in_make_csv_dataset():
    names = write(*[(TABLE + ",,\n" * 300_000).encode()] * 2)
    batches = tf.data.experimental.make_csv_dataset(names, 9, num_epochs=1)
    assert sorted(next(iter(tfra.from_dataset(batches)))["id"].numpy()) == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
def test_another_separator_is_named(delimiter):
    def made(**options):
        return tfra.from_dataset(tf.data.experimental.make_csv_dataset(names, 2, **options))

    names = write("id,score\n1,2\n3,4\n".replace(",", delimiter).encode())
    with pytest.raises(ValueError, match=re.escape(f"Pass field_delim={delimiter!r}")):
        made()
    assert list(made(field_delim=delimiter).element_spec) == ["id", "score"]
    names = write(f'"id{delimiter}score"\n1{delimiter}2\n'.encode())
    assert len(made().element_spec) == 1


def test_what_else_is_named():
    for open_ in (table, lambda content: lines(write(content))):
        with pytest.raises(ValueError, match=r"0\.txt: it is in UTF-16.*Save it as UTF-8"):
            open_(TABLE.encode("utf-16"))
    with pytest.raises(tf.errors.OpError, match="line 1: the file starts with a byte order mark"):
        listed(dataset(csv(write(BOM + b"1\n"), [0])))
    gap = table(TABLE.replace("2,b", "\n2,b").encode())
    with pytest.raises(tf.errors.OpError, match=r"line 3: the line is blank.*ignore_errors"):
        listed(gap)
    assert listed(gap.ignore_errors()) == ROWS


def test_a_late_float_names_column_defaults():
    def made(**options):
        stock = tf.data.experimental.make_csv_dataset(names, 999, num_epochs=1, **options)
        return listed(tfra.from_dataset(stock))[0]["x"]

    names = write(b"x\n" + b"1\n" * 200 + b"1.5\n")
    with pytest.raises(tf.errors.OpError, match=r"line 202.*column_defaults in make_csv_dataset"):
        made()
    assert made(column_defaults=[0.0]).sum() == 201.5


def test_without_the_op_tf_data_reads_the_files(monkeypatch):
    monkeypatch.setattr("tfra.native.library._load", lambda: "it is missing")
    names = write(b"1\n2\n")
    for stock in (
        tf.data.TextLineDataset(names),
        tf.data.FixedLengthRecordDataset(names, 2),
        tf.data.experimental.CsvDataset(names, [0]),
    ):
        with pytest.warns(UserWarning, match="tf.data r") as caught:
            assert listed(tfra.from_dataset(stock)) == listed(stock)
        assert len(caught) == 1


# `ignore_errors` hides bad records, and nothing else


@pytest.mark.parametrize(
    "later",
    [
        lambda d: d.ignore_errors(),
        lambda d: d.repeat().ignore_errors().take(10**6),
        lambda d: d.ignore_errors().batch(3).ignore_errors().repeat(),
    ],
)
def test_a_changed_file_is_still_an_error(later):
    names = write(b"1\n" * 99, b"2\n" * 99)
    data = later(dataset(lines(names)))
    Path(names[1]).write_bytes(b"2\n")
    with pytest.raises(tf.errors.OpError, match=r"1\.txt: the file was changed"):
        listed(data)


def test_so_is_one_that_changes_during_an_endless_pass():
    names = write(b"1\n" * 99)
    iterator = iter(dataset(lines(names)).repeat().ignore_errors())
    next(iterator)
    Path(names[0]).write_bytes(b"2\n")
    with pytest.raises(tf.errors.OpError, match=r"0\.txt: the file was changed"):
        list(iterator)


def test_so_is_a_server_that_no_longer_has_the_file(root, served):
    write_wide(rows=300)
    data = tfra.HDF5Dataset(f"{served.url}/wide.h5", "x", stage=False).ignore_errors()
    Path("wide.h5").unlink()
    with pytest.raises(tf.errors.OpError, match=r"wide\.h5.*Make the dataset again"):
        listed(data)


@pytest.mark.parametrize("at", [0, 300_000, -3], ids=["header", "middle", "checksum"])
def test_a_damaged_gzip_shard_loses_what_tf_data_loses(at):
    rng = random.Random(0)
    with tf.io.TFRecordWriter("plain") as writer:
        for _ in range(900):
            writer.write(rng.randbytes(1000))
    whole = bytearray(gzip.compress(Path("plain").read_bytes()))
    damaged = whole.copy()
    damaged[at] ^= 1
    stock = tf.data.TFRecordDataset(write(damaged, whole), "GZIP")
    with pytest.raises(ValueError, match=r"0\.txt: the file is damaged.*ignore_errors"):
        listed(tfra.from_dataset(stock))
    ours, theirs = listed(tfra.from_dataset(stock.ignore_errors())), listed(stock.ignore_errors())
    assert not collections.Counter(theirs) - collections.Counter(ours)
    assert set(ours) == set(theirs)


@pytest.mark.parametrize("logs", [False, True])
def test_log_warning(logs):
    code = f"""
        import os
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "1"
        os.dup2(1, 2)
        import tensorflow as tf, tfra
        rows = lambda name: tf.data.experimental.CsvDataset(name, [0])
        names = tf.data.Dataset.from_tensors({write(b"x")[0]!r})
        list(tfra.from_dataset(names.flat_map(rows).ignore_errors({logs})))
        list(tfra.from_dataset(names.flat_map(lambda name: rows(name).ignore_errors({logs}))))
        list(tfra.from_dataset(names.flat_map(rows)).ignore_errors({logs}))
    """
    assert run_python(code).count("which is no int32") == 3 * logs


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_many_bad_rows_leave_the_batches_of_tf_data(drop_remainder):
    rows = (
        b"x,b%d,y" % n if 200 < n < 900 or n % 7 == 0 else b"%d,a%d,1" % (n, n) for n in range(2000)
    )
    rows = [row if n % 31 else b"1,half,z" for n, row in enumerate(rows)]
    good = tf.data.experimental.CsvDataset(write(b"\n".join(rows)), [0, "", 0.0]).ignore_errors()
    stock = good.batch(100, drop_remainder)
    np.testing.assert_equal(listed(tfra.from_dataset(stock)), listed(stock))
    assert sorted(listed(tfra.from_dataset(good.shuffle(9)))) == sorted(listed(good))


def test_interleaved_files_move_up_after_a_bad_row_as_in_tf_data(tmp_path):
    (tmp_path / "a.csv").write_text("1\nx\n2\n3\n")
    (tmp_path / "b.csv").write_text("11\n12\n13\n14\n")
    names = tf.data.Dataset.from_tensor_slices([str(tmp_path / x) for x in ("a.csv", "b.csv")])
    rows = names.interleave(lambda x: tf.data.experimental.CsvDataset(x, [tf.int32]), 2)
    stock = rows.ignore_errors()
    assert listed(tfra.from_dataset(stock)) == listed(stock)
    assert sorted(listed(tfra.from_dataset(stock.shuffle(2)))) == sorted(listed(stock))
