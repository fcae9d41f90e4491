import sys

from ubep.command import main

sys.exit(main())
