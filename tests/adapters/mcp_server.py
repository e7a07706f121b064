"""An MCP server on standard input and output, which notes each start and each call in a file."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")


def note(what):
    with open(sys.argv[1], "a") as file:
        print(what, file=file)


@server.tool()
def shout(text: str) -> str:
    note(text)
    return text.upper()


if __name__ == "__main__":
    note("started")
    server.run()
