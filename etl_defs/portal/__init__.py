"""The life of deliveries: their store, their workflow, and the pages on which people work with them.

Call `store.open_store()` before importing any module that uses the models.
"""
