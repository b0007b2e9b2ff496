"""10x Genomics, loom and AnnData's nullable columns, against SciPy, h5py and anndata."""

import shlex

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conventions import WAYS, assert_reads, info
from support import listed, write_h5

import tfra
from tfra.cli import main

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def write_10x(path, group, genes_at, seed=0, genes="abcdefg"):
    """Returns the cells."""
    counts = np.random.default_rng(seed).poisson(0.5, (len(genes), 12)).astype("i4")
    matrix = scipy.sparse.csc_matrix(counts)
    parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    parts |= {"barcodes": np.arange(12).astype("S"), genes_at: np.array(list(genes), "S")}
    write_h5(path, **{f"{group}/{name}": value for name, value in parts.items()})
    return counts.T


@pytest.mark.parametrize(("group", "genes_at"), [("matrix", "features/id"), ("mm10", "genes")])
def test_10x_gives_cells(group, genes_at, capsys):
    cells = np.concatenate([write_10x(f"{n}.h5", group, genes_at, n) for n in range(2)])
    for how in WAYS:
        assert_reads(tfra.HDF5Dataset("?.h5", group, **how), cells)
    told = info(capsys, "0.h5")
    assert told["records"] == 12
    assert listed(eval(told["python"]))[3] == (cells[3].tolist(), b"3")
    write_10x("2.h5", group, genes_at, genes="bacdefg")
    with pytest.raises(ValueError, match=r"2.h5.*its genes"):
        tfra.HDF5Dataset("?.h5", group)


@pytest.mark.parametrize("shape", [(7, 2**40), (-7, 12), (2**40, 12)])
def test_a_wild_10x_shape_is_refused(shape):
    write_10x("a.h5", "matrix", "genes")
    with h5py.File("a.h5", "r+") as file:
        file["matrix/shape"][:] = shape
    with pytest.raises(ValueError, match=r"a.h5.*(damaged|the limit is)"):
        tfra.HDF5Dataset("a.h5", "matrix")


def write_loom(path, genes):
    """It is square, so that no length shows a wrong axis."""
    matrix, place = np.random.default_rng(0).random((2, 20, 20))
    with h5py.File(path, "w") as file:
        for name in ("matrix", "layers/spliced"):
            file.create_dataset(name, data=matrix, chunks=(20, 20), compression="gzip")
        file["row_attrs/Gene"] = np.array(genes).astype("S")
        file["col_attrs/age"], file["col_attrs/pca"] = np.arange(20), place
    return matrix.T, np.arange(20), place


def test_loom_gives_cells(capsys):
    cells, columns = write_loom("a.loom", range(20)), ("matrix", "col_attrs/age", "col_attrs/pca")
    with pytest.raises(ValueError, match=r'a.loom: the rows of "matrix" are genes.*axis=-1'):
        tfra.HDF5Dataset("a.loom", columns)
    for how in WAYS:
        data = tfra.HDF5Dataset("a.loom", columns, axis=-1, **how)
        assert_reads(data, cells)
    told = info(capsys, "a.loom")
    assert_reads(eval(told["python"]), cells)
    assert main(shlex.split(told["advice"].partition("Repack it: tfra")[2])) == 0
    assert_reads(eval(info(capsys, "repacked.h5")["python"]), cells)
    write_loom("b.loom", range(1, 21))
    with pytest.raises(ValueError, match="its genes"):
        tfra.HDF5Dataset("?.loom", "layers/spliced", axis=-1)


def write_nullable(path, **columns):
    index = pd.Index([f"cell {n}" for n in range(3)], "string")
    with anndata.settings.override(allow_write_nullable_strings=True), h5py.File(path, "w") as file:
        for name in ("obs", "var"):
            anndata.io.write_elem(file, name, pd.DataFrame(columns, index))
            del file[f"{name}/_index"]
            anndata.io.write_elem(file[name], "_index", index.array)


@pytest.mark.parametrize("how", WAYS)
def test_missing_numbers_are_nan_or_the_default(how):
    count, ill = pd.array([4, None, 2**40], "Int64"), pd.array([None, True, False], "boolean")
    for n in range(32):  # so many that their index is stored
        write_nullable(f"{n}.h5ad", count=count, ill=ill)
    as_floats = count.to_numpy("f8", na_value=np.nan), ill.to_numpy("f4", na_value=np.nan)
    for _ in range(2):
        data = tfra.HDF5Dataset("*.h5ad", ("obs/count", "obs/ill"), **how)
        assert_reads(data, tuple(np.tile(each, 32) for each in as_floats))
    data = tfra.HDF5Dataset("0.h5ad", "obs/count", defaults={"obs/count": -1}, **how)
    assert_reads(data, count.to_numpy("i8", na_value=-1))


@pytest.mark.parametrize("how", WAYS)
def test_where_nothing_can_stand_for_missing_the_user_chooses(how):
    name, big = pd.array(["é", None, ""], "string"), pd.array([2**53 + 1, None, 1], "Int64")
    write_nullable("a.h5ad", name=name, big=big)
    for column, expected in (("name", ["é".encode(), b"?", b""]), ("big", [2**53 + 1, 0, 1])):
        with pytest.raises(ValueError, match=r"a.h5ad.*as in defaults=") as refusal:
            tfra.HDF5Dataset("a.h5ad", f"obs/{column}")
        defaults = eval(str(refusal.value).partition("defaults=")[2].rstrip("."))
        data = tfra.HDF5Dataset("a.h5ad", f"obs/{column}", defaults=defaults, **how)
        assert listed(data) == data[:].numpy().tolist() == expected
    for column, default in (("obs/big", 0.5), ("obs/big", "?"), ("obs/name", 0)):
        with pytest.raises(ValueError, match="its default is"):
            tfra.HDF5Dataset("a.h5ad", column, defaults={column: default})


def test_a_nullable_index_counts_the_cells(capsys):
    write_nullable("a.h5ad")
    told = info(capsys, "a.h5ad")
    assert told["records"] == 3
    assert listed(eval(told["python"])) == [b"cell 0", b"cell 1", b"cell 2"]
    assert main(["verify", "a.h5ad"]) == 0
    assert "OK, 3 records" in capsys.readouterr().out


def test_the_corpus(corpus):
    with h5py.File(path := corpus / "../conventions/10x_v3.h5") as file:
        parts = tuple(file[f"matrix/{name}"][:] for name in ("data", "indices", "indptr"))
        counts = scipy.sparse.csc_matrix(parts, file["matrix/shape"][:])
    assert_reads(tfra.HDF5Dataset(path, "matrix"), counts.toarray().T)
    with h5py.File(path := corpus / "../conventions/krumsiek11_aug.h5ad") as file:
        table = anndata.io.read_elem(file["obs"])
    for name, dtype in (("dummy_int2", "f8"), ("dummy_bool2", "f4")):
        expected = table[name].to_numpy(dtype, na_value=np.nan)
        assert_reads(tfra.HDF5Dataset(path, f"obs/{name}"), expected)
