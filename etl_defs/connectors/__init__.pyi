from .custom import CustomSink as CustomSink
from .custom import FunctionSource as FunctionSource
from .files import FileSink as FileSink
from .files import FileSource as FileSource
from .memory import MemorySink as MemorySink
from .memory import MemorySource as MemorySource
