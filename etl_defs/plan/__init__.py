"""The frozen description of a pipeline, from which jobs, reports, pages and diffs derive."""
