"""``python -m metamodel`` is the ``metamodel`` command."""

from metamodel.cli import main

if __name__ == "__main__":
    main()
