"""The errors and warnings that srdata raises."""


class SRDataError(Exception):
    """Bad data or a bad request. The message names the thing, the cause and the way out.

    Examples:
        >>> import srdata
        >>> try:
        ...     srdata.prepare(scale=0)
        ... except srdata.SRDataError as error:
        ...     print(error)
        --scale must be a number from 1 to 10,000, such as 2, 1.5 or 3/2, not 0.
    """


class OptionError(SRDataError, ValueError):
    """An argument that breaks a rule. The command line exits with 2 on these."""


class MissingExtraError(SRDataError):
    """An optional dependency is not installed."""


class BusyError(SRDataError):
    """Another run is writing the same output."""


class Unreadable(Exception):
    """The cause and the way out, for a file that the caller will name in an ``SRDataError``."""


class SRDataWarning(UserWarning):
    """The work went on, but its result may not be what was meant.

    Examples:
        To stop at the first such doubt, turn the warning into an error:

        >>> import srdata, warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", srdata.SRDataWarning)
        ...     srdata.prepare(eval=True, stride=5)
        Traceback (most recent call last):
        srdata.errors.SRDataWarning: --eval keeps whole images as they are, so --stride did nothing.
    """
