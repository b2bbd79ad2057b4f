"""The other end of `isolation.in_child`."""

from __future__ import annotations

import os
import pickle
import sys

from .._base.errors import BackendUnavailable, DeviceNotFound
from .isolation import ANSWER


def main() -> None:
    output = os.dup(1)
    os.dup2(2, 1)  # drivers print
    function, argument = pickle.load(sys.stdin.buffer)
    cause = ""
    try:
        result = function(argument)
    except (BackendUnavailable, DeviceNotFound) as error:
        result, cause = error, str(error.__cause__ or "")
    except Exception as error:
        result = BackendUnavailable(f"{type(error).__name__}: {error}")
    answer = pickle.dumps((result, cause))
    with open(output, "wb") as file:
        file.write(ANSWER + answer)
    os._exit(0)  # a driver may hang at exit


if __name__ == "__main__":
    main()
