"""An error that the user can act on: shown as one message, with exit code 2."""


class Failure(Exception):
    pass
