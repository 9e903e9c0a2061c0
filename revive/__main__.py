import sys

from revive.cli import main

sys.exit(main())
