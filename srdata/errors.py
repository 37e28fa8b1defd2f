"""The errors and warnings that srdata raises."""


class SRDataError(Exception):
    """Bad data or a bad request. The message names the thing, the cause and the way out."""


class OptionError(SRDataError, ValueError):
    """An argument that breaks a rule. The command line exits with 2 on these."""


class MissingExtraError(SRDataError):
    """An optional dependency is not installed."""


class BusyError(SRDataError):
    """Another run is writing the same output."""


class SRDataWarning(UserWarning):
    """The work went on, but its result may not be what was meant."""
