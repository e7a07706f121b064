"""`python -m loopledger.tools.cli`, for where the `loopledger` script is not on the path."""

import sys

from .app import main

sys.exit(main())
