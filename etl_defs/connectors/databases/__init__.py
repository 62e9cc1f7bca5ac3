"""One source and one sink for every database. A system brings only its `Session`: a dialect and a bulk path."""
