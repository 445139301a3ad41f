"""The server behind the runCode call of E2B's code interpreter SDKs."""
