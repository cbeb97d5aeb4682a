"""The entry point. A worker takes as long to import its libraries as the server does, so they do it side by side."""

import os
import sys

from service.pool import launching


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy multiplies nothing here, and its threads spin at first
    if sys.argv[1:2] in (["serve"], ["check"], ["run"]) and not {"-h", "--help"} & set(sys.argv):
        launching.ahead.append(launching.Launched())
    try:
        from api import cli

        sys.exit(cli.main())
    finally:
        for unused in launching.ahead:
            unused.close()


if __name__ == "__main__":
    main()
