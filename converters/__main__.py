"""Starts a worker in any environment: `python converters/ REQUEST_FD REPLY_FD SCRATCH`."""

import importlib
import os
import sys
import traceback
import types

if __name__ == "__main__":
    # The folders here are named after frameworks, and on the search path they would hide them.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    package = sys.modules["refinterp_converters"] = types.ModuleType("refinterp_converters")
    package.__path__ = [here]
    requests, replies, scratch = sys.argv[1:]
    del sys.argv[1:]
    try:
        importlib.import_module("refinterp_converters.server").serve(int(requests), int(replies), scratch)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # a framework's threads must not keep the process alive
