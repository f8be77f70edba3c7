"""The one error that reading a trace raises."""


class TraceError(Exception):
    """Why a file cannot be read, in words that follow its name."""
