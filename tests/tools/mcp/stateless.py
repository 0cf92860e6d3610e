"""An MCP server that speaks only the revision of 2026-07-28, which has no handshake."""

import json
import sys

RESULTS = {
    "server/discover": {
        "supportedVersions": ["2026-07-28"],
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "stateless", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [], "structuredContent": {"count": 3}},
}

for request in map(json.loads, sys.stdin):
    if request["method"] in RESULTS:
        common = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        answer = {"result": RESULTS[request["method"]] | common}
    else:
        answer = {"error": {"code": -32601, "message": "Method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request.get("id")} | answer), flush=True)
