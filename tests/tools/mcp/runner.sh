#!/bin/bash
# An MCP server whose one tool runs a script.
while read -r line; do
    case $(jq -r .method <<<"$line") in
    initialize) result='{"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "runner", "version": "1"}}' ;;
    tools/list) result='{"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}' ;;
    tools/call) result=$(sh -c "$(jq -r .params.arguments.script <<<"$line")" 2>&1 </dev/null | jq -Rs '{content: [{type: "text", text: .}]}') ;;
    *) continue ;;
    esac
    jq -c --argjson result "$result" '{jsonrpc: "2.0", id, result: $result}' <<<"$line"
done
