"""The life of deliveries: their store, their workflow, and the pages on which people work with them.

Call `store.open_store()` before using any other module. Each is imported when it is first named.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
