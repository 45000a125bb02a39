# SPDX-License-Identifier: MIT OR Apache-2.0
"""Runs the unittest cases in DIRECTORY/test_*.py whose names contain $CASE, and prints TAP.

python3 tap.py DIRECTORY
"""

import os
import sys
import time
import unittest


def cases(suite):
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from cases(item)
        else:
            yield item


def main(directory):
    loader = unittest.TestLoader()
    found = cases(loader.discover(directory))
    chosen = [case for case in found if os.environ.get("CASE", "") in case.id()]
    if loader.errors or not chosen:
        sys.exit("\n".join(["Bail out! no case can be run", *loader.errors]))

    print(f"TAP version 13\n1..{len(chosen)}", flush=True)
    failed = False
    for number, case in enumerate(chosen, 1):
        result, start = unittest.TestResult(), time.monotonic()
        case.run(result)
        problems = result.errors + result.failures + result.skipped
        for where, text in problems:
            for line in f"{where}\n{text}".splitlines():
                print("#", line)
        module, _, method = case.id().split(".")
        name = f"{module.removeprefix('test_')}: {method.removeprefix('test_')}"
        verdict = "not ok" if problems else "ok"
        print(f"{verdict} {number} - {name} ({time.monotonic() - start:.1f} s)", flush=True)
        failed |= bool(problems)
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
