"""Gets failed records back into their tables: reading envelopes, correcting them in a workbook, and replaying them."""
