import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        from torchpace.cli import app
    except KeyboardInterrupt:  # from here on, click sees to it
        sys.exit(_INTERRUPTED)
    app.main()


if __name__ == "__main__":
    main()
