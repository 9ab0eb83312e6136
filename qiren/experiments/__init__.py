"""The paper's experiments, which `qiren reproduce` runs."""
