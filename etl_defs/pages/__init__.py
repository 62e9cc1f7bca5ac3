"""A page of HTML for each pipeline, sub-pipeline and contract, made from its plan. Each is one file and works offline."""
