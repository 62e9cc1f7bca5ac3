"""Checks a provider's files against a contract, and packages the result. Nothing here keeps state."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
