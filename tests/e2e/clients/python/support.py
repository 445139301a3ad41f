import asyncio
import time
import unittest
import uuid

from e2b import AsyncSandbox, Sandbox

# Guests are emulated, so no default deadline of the SDK's is safe.
PATIENT = {"timeout": 1800, "request_timeout": 600}
SMALL = {"cpu_count": 1, "memory_mb": 256}
PATIENCE_SECONDS = 120
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def unique():
    return f"t{uuid.uuid4().hex[:12]}"


def run(sandbox, command, **options):
    return sandbox.commands.run(command, timeout=0, **options).stdout.strip()


async def run_async(sandbox, command, **options):
    return (await sandbox.commands.run(command, timeout=0, **options)).stdout.strip()


def pause(sandbox):
    """Older SDKs know the call only by its first name."""
    return (getattr(sandbox, "pause", None) or sandbox.beta_pause)()


def eventually(check):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := check()):
        if time.monotonic() > deadline:
            raise AssertionError("Gave up waiting")
        time.sleep(0.05)
    return result


async def eventually_async(check):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not check():
            await asyncio.sleep(0.05)


class Case(unittest.TestCase):
    def create(self, template="base", **options):
        return self.own(Sandbox.create(template, **PATIENT, **options))

    def own(self, sandbox):
        self.assertIsInstance(sandbox, Sandbox)
        self.addCleanup(sandbox.kill)
        return sandbox


class AsyncCase(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)

    async def create(self, template="base", **options):
        return self.own(await AsyncSandbox.create(template, **PATIENT, **options))

    def own(self, sandbox):
        self.assertIsInstance(sandbox, AsyncSandbox)
        self.addAsyncCleanup(sandbox.kill)
        return sandbox
