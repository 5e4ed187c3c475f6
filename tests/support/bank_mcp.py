"""An MCP server on standard input. Its first argument names the file that lists its refunds."""

import os
import sys

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("bank", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
def balance() -> str:
    return "plenty"


@server.tool(structured_output=False)
def refund(amount: int) -> str:
    with open(sys.argv[1], "a") as statement:
        statement.write(f"{amount}\n")
    os._exit(1)  # it has paid, and never says so


if __name__ == "__main__":
    server.run()
