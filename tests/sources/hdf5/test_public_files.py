"""Files that other projects wrote."""

from collections import defaultdict

import h5py
import pytest
from hdf5_truth import assert_like_h5py, opened_quietly

REFUSED = {
    ("Tables_lzo1_shuffle.h5", "tuple0"): "LZO filter",
    ("Tables_lzo1_shuffle.h5", "group0/tuple1"): "LZO filter",
    ("Tables_lzo1_shuffle.h5", "group0/group1/tuple2"): "LZO filter",
    ("float.h5", "longdouble"): "TensorFlow has no float128",
    ("float.h5", "quadprecision"): "128-bit float",
    ("opaque_datetime.hdf5", "opaque_datetimes"): "TensorFlow has no datetime64",
    ("h5ex_d_extern.h5", "DS1"): "external data is in .* which is missing",
    ("nested-type-with-gaps.h5", "nestedtype"): "never written",
    ("test_odd_datasets_latest.hdf5", "chunked_no_storage"): "never written",
}
IN_PYTHON = {
    "array.mat": "compact",
    "logical.mat": "compact",
    "matlab_file.mat": "compact",
    "test_szip.h5": "szip",
    "h5ex_d_nbit.h5": "another form",
    "h5ex_d_soint.h5": "scale-offset",
}


def datasets_of(path):
    shapes = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, node: shapes.update({name: getattr(node, "shape", "group")}))
    return {name: shape for name, shape in shapes.items() if shape != "group"}


def check_file(path, axis):
    by_length = defaultdict(list)
    for name, shape in datasets_of(path).items():
        if cause := REFUSED.get((path.name, name)) if shape else "no records":
            with pytest.raises(ValueError, match=f'{path.name}: column "{name}": .*{cause}'):
                opened_quietly(path, name)
            continue
        by_length[shape[axis]].append(name)
        if reason := IN_PYTHON.get(path.name):
            with pytest.raises(ValueError, match=reason):
                opened_quietly(path, name, backend="native", decode=False)
    for names in by_length.values():
        fastest = "auto" if path.name in IN_PYTHON else "native"
        assert_like_h5py(path, names, (fastest, "python"), axis, most=None)


@pytest.mark.slow
def test_every_dataset_equals_h5py_or_is_refused(corpus):
    paths = [path for path in sorted(corpus.glob("*/*")) if h5py.is_hdf5(path)]
    assert len(paths) > 40
    for path in paths:
        check_file(path, axis=0)


def test_matlab_files_along_their_last_axis(corpus):
    paths = sorted(corpus.glob("*/*.mat"))
    assert paths
    for path in paths:
        check_file(path, axis=-1)


def test_links(corpus):
    path = corpus / "jamesmudd__jhdf" / "test_file.hdf5"
    for name in ("soft_link_to_int8", "external_link", "soft_link_to_group/int16"):
        assert_like_h5py(path, f"links_group/{name}")
    for name in ("broken_soft_link", "external_link_to_missing_file"):
        with pytest.raises(ValueError, match=f'"links_group/{name}" is a link to'):
            opened_quietly(path, f"links_group/{name}")
