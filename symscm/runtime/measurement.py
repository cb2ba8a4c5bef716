"""What an instrument reads of a species."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """What a column reads: ``scale`` times a species or output, plus ``background``.

    The error is Gaussian, with sd ``noise``. With ``log`` it is on the reading's logarithm, as for
    fluorescence. ``fit`` estimates what is None.
    """

    of: str
    scale: float | None = None
    noise: float | None = None
    log: bool = False
    background: float | None = 0.0
