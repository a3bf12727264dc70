import sys

from ebballoc.cli import main

sys.exit(main())
