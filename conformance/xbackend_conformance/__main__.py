"""`python -m xbackend_conformance conformance|fuzz|compare|merge ...`"""

import sys

from xbackend import Error
from xbackend.testing import printable

from .cli import main

try:
    sys.exit(main(sys.argv[1:]))
except Error as error:
    print(f"xbackend: {printable(str(error))}", file=sys.stderr)
    sys.exit(2)
