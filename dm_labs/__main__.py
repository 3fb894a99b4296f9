import sys

from dm_labs.cli import main

if __name__ == "__main__":
    sys.exit(main())
