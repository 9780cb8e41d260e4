"""Streams one answer through ctypes, then replays its receipt.

python3 answer.py MODEL PROMPT
"""

import ctypes
import json
import sys
from ctypes import byref, c_char_p, c_void_p

END = 5
library = ctypes.CDLL("libverbatim.so.1")


def take(text):
    """The value of a string that the library gave, which is then freed."""
    value = json.loads(text.value) if text else None
    library.verbatim_free(text)
    return value


def call(function, *arguments):
    """Passes each dict as JSON, and raises an error."""
    error = c_char_p()
    encoded = [json.dumps(a).encode() if isinstance(a, dict) else a for a in arguments]
    status = function(*encoded, byref(error))
    if error:
        raise RuntimeError(take(error)["error"]["message"])
    return status


def main(name, prompt):
    model, request, text = c_void_p(), c_void_p(), c_char_p()
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 64, "stream": True}
    call(library.verbatim_open, {"model": name}, byref(model))
    call(library.verbatim_submit, model, body, None, byref(request))
    while call(library.verbatim_read, request, -1, byref(text)) != END:
        chunk = take(text)
        print(chunk["choices"][0]["delta"].get("content") or "", end="", flush=True)
    library.verbatim_release(request)
    library.verbatim_close(model)

    call(library.verbatim_replay, {"id": chunk["id"]}, byref(text))
    print(f"\nreceipt {chunk['id']} {take(text)['results'][0]['result']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
