import contextlib
import importlib

import pytest

from torchpace.speedups.engine.catalog import speedup_modules
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.ledger import Ledger


@pytest.fixture(scope="session")
def sped_up():
    """`with sped_up("name", ...) as ledger:` installs speed-ups, and takes them out again.

    A fault that turned one off fails the test, where a user would only have got stock code.
    """

    @contextlib.contextmanager
    def installed(*names, exact=False, setting=None):
        ledger = Ledger()
        with contextlib.ExitStack() as undo:
            for name in names:
                module = importlib.import_module(speedup_modules()[name])
                module.install(Speedup(name, ledger, exact, setting, undo))
            yield ledger
        assert not ledger.details("turned off")

    return installed
