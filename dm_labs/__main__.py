import os
import sys

if __name__ == "__main__":
    if not __package__:  # run as `python path/to/dm_labs`, which works from any folder with nothing installed
        sys.path[0] = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    try:
        from dm_labs.cli import main
    except KeyboardInterrupt:
        sys.exit(130)

    sys.exit(main())
