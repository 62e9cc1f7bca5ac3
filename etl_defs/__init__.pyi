from .errors import EtlError as EtlError
