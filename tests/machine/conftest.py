import pytest


@pytest.fixture
def described(tmp_path):
    """The root of a machine that has just these files."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return write
