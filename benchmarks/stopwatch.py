"""Runs a command, then prints its seconds and the peak RSS of its largest process, as JSON.

A process's peak starts at that of the one it was forked from, so this program is kept as small as Python can be.
"""

import json
import os
import sys
import time

started = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps({"seconds": time.perf_counter() - started, "peak_bytes": peak}))
sys.exit(os.waitstatus_to_exitcode(status))
