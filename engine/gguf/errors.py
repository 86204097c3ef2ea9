"""The one error that this package raises."""


class GgufError(ValueError):
    """Why a model cannot be read, worded to follow "Cannot load NAME: "."""
