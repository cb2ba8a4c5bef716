"""Questions about a network, answered by its generated code."""

METHODS = (
    "auto",
    "lna",
    "paths",
    "quantile",
    "gaussian",
)  # here, so that --help imports nothing heavy
