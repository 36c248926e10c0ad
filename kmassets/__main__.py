"""``python -m kmassets``."""

from kmassets.cli import main

if __name__ == "__main__":
    main()
