# The public names. `__init__.py` reads this file to find them.
from .api.constructors import HDF5Dataset as HDF5Dataset
from .api.constructors import NpyDataset as NpyDataset
from .api.constructors import ParquetDataset as ParquetDataset
from .api.constructors import TFRecordDataset as TFRecordDataset
from .api.constructors import from_dataset as from_dataset
from .api.constructors import from_indexable as from_indexable
from .api.constructors import from_sequence as from_sequence
from .api.constructors import from_tensor_slices as from_tensor_slices
from .api.constructors import list_files as list_files
from .api.constructors import mix as mix
from .api.constructors import zip as zip
from .api.dataset import Dataset as Dataset
from .backup.callback import BackupAndRestore as BackupAndRestore
from .distribution.distributed import distribute as distribute
from .distribution.strategies import MirroredStrategy as MirroredStrategy
from .distribution.strategies import MultiWorkerMirroredStrategy as MultiWorkerMirroredStrategy
from .storing.records import cache as cache
from .storing.records import write as write
from .storing.writer import Writer as Writer

__version__: str
