# The public names. `__init__.py` reads this file to find them.
from .api.combining import mix as mix
from .api.combining import zip as zip
from .api.constructors import from_dataset as from_dataset
from .api.constructors import from_indexable as from_indexable
from .api.constructors import from_sequence as from_sequence
from .api.constructors import from_tensor_slices as from_tensor_slices
from .api.constructors import list_files as list_files
from .api.dataset import Dataset as Dataset
from .api.file_datasets import HDF5Dataset as HDF5Dataset
from .api.file_datasets import NpyDataset as NpyDataset
from .api.file_datasets import ParquetDataset as ParquetDataset
from .api.file_datasets import TFRecordDataset as TFRecordDataset
from .backup.callback import BackupAndRestore as BackupAndRestore
from .distribution.distributed import distribute as distribute
from .distribution.strategies import MirroredStrategy as MirroredStrategy
from .distribution.strategies import MultiWorkerMirroredStrategy as MultiWorkerMirroredStrategy
from .storing.records import cache as cache
from .storing.records import write as write
from .storing.writer import Writer as Writer

__version__: str
