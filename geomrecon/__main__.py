import sys

from geomrecon.cli import main

if __name__ == "__main__":
    sys.exit(main())
