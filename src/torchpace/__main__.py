import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        from torchpace.cli import entry

        entry.main()
    except KeyboardInterrupt:  # before the script has started, or after it has ended
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
