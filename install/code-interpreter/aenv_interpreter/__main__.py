import asyncio
import signal

from .server import serve

# A shell starts background jobs with SIGINT ignored. bash would inherit that, and no cell could be interrupted.
signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(serve())
