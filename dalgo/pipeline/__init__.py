"""Pipeline files: from text to a spec, a plan and a run."""
