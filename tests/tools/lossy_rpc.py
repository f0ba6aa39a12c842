"""Stands in for `secateur`, and dies in the middle of a method's first calls: lossy_rpc.py PLAN [ARGUMENT...]

PLAN is a JSON file with the real `binary`, the `method`, the number of `times` still to die, and `when`: "before" the
request reaches the server, or "after" the server has answered it.
"""

import json
import subprocess
import sys
from pathlib import Path


def main():
    file = Path(sys.argv[1])
    plan = json.loads(file.read_text())
    with subprocess.Popen([plan["binary"], *sys.argv[2:]], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        for request in sys.stdin.buffer:
            dies = plan["times"] > 0 and json.loads(request)["method"] == plan["method"]
            if not dies or plan["when"] == "after":
                server.stdin.write(request)
                server.stdin.flush()
                reply = server.stdout.readline()
            if dies:
                file.write_text(json.dumps(plan | {"times": plan["times"] - 1}))
                sys.exit(9)
            sys.stdout.buffer.write(reply)
            sys.stdout.flush()


main()
