"""Sends failed records to a dead-letter sink or a guard, in envelopes."""
