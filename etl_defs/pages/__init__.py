"""A page of HTML for each pipeline, sub-pipeline and contract, made from its plan."""
