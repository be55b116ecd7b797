"""The main program of a worker. It answers calls until its socket closes."""

import gc
import json
import os
import socket
import sys
import traceback
import typing
from pkgutil import resolve_name

from trt_ci.errors import TrtbotError
from trt_runner.isolation.workers.channel import NotRunError, channel


def _answer(call: dict[str, typing.Any]) -> None:
    channel.fatal = call["fatal"]
    try:
        function = resolve_name(call["function"])
        argument_type = next(iter(typing.get_type_hints(function).values()))
        for record in function(argument_type.model_validate_json(call["argument"])):
            channel.send(record=record.model_dump_json())
    except NotRunError as reason:
        ending = {"not_run": str(reason)}
    except TrtbotError as error:
        ending = {"error": str(error)}
    except MemoryError:
        ending = {"error": "Ran out of memory. Lower the largest sizes in `dims`."}
    except Exception as error:
        traceback.print_exc()
        ending = {"error": f"trtbot met an unexpected {type(error).__name__}: {error}"[:2000]}
    else:
        ending = {}
    channel.send(done=True, retiring=channel.retiring, **ending)


def main() -> None:
    # Importing the model libraries makes many objects and no garbage.
    gc.set_threshold(100_000)
    parent = socket.socket(fileno=int(sys.argv[1]))
    with parent.makefile("rwb") as stream:
        channel.stream = typing.cast(typing.IO[bytes], stream)
        for line in stream:
            _answer(json.loads(line))
    # Native libraries can hang or crash in their destructors.
    os._exit(0)


if __name__ == "__main__":
    main()
