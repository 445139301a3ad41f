"""Makes a template of each distinct environment, once."""

import asyncio
import hashlib
import json
import logging
import tempfile
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import httpx
from e2b import ConnectionConfig, SandboxException
from e2b.api import client_async, handle_api_exception
from harbor.environments.base import SandboxBuildFailedError

from .._transport import Call
from .archives import pack
from .waiting import when_there_is_room

POLL_SECONDS = 0.5
LOG_LINES_IN_ERROR = 20
CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Recipe:
    """All that a template depends on."""

    size: dict[str, int | None]
    route: str
    """Where `body` is sent to start the build. It has `{template}` and `{build}` in it."""
    body: dict[str, Any]
    context: tuple[Path, str] | None = None
    """A folder, and the digest by which `body` names it."""

    @property
    def name(self) -> str:
        digest = hashlib.sha256(json.dumps([self.size, self.route, self.body], sort_keys=True).encode())
        return f"harbor-{digest.hexdigest()[:32]}"


# The trials of one process share a task, and so its failure too. The server joins the builds of several processes.
_running: dict[tuple[object, ...], asyncio.Task[dict[str, Any]]] = {}
_forced: set[tuple[object, ...]] = set()


class Templates:
    def __init__(self, connection: ConnectionConfig, logger: logging.Logger) -> None:
        self.connection = connection
        self.logger = logger

    async def provide(self, recipe: Recipe, force_for: Path | None) -> dict[str, Any]:
        """The server's description of the template. With `force_for`, a job's folder, that job builds it anew once."""
        wanted = (self.connection.api_url, recipe.name, force_for)
        key = (asyncio.get_running_loop(), *wanted)

        def forget(task: asyncio.Task[dict[str, Any]]) -> None:
            del _running[key]
            if not task.cancelled() and not task.exception() and force_for:
                _forced.add(wanted)

        if key not in _running:
            force = force_for is not None and wanted not in _forced
            _running[key] = asyncio.create_task(self._find_or_build(recipe, force))
            _running[key].add_done_callback(forget)
        # One trial's deadline must not end the build for the others.
        return await asyncio.shield(_running[key])

    async def _find_or_build(self, recipe: Recipe, force: bool) -> dict[str, Any]:
        if not force and (found := await self._find(recipe.name)):
            return found
        if recipe.context:
            await self._upload(recipe.name, *recipe.context)
            # Another process may have finished the build meanwhile.
            if not force and (found := await self._find(recipe.name)):
                return found
        size = {name: value for name, value in recipe.size.items() if value}
        requested = await self._call("POST", "/v3/templates", {"name": recipe.name, **size})
        ids = {"template": requested["templateID"], "build": requested["buildID"]}
        self.logger.info("Building the aenv template %s", recipe.name)
        try:
            await self._call("POST", recipe.route.format(**ids), {**recipe.body, "force": force})
        except SandboxException as error:
            if error.status_code == 400:
                raise SandboxBuildFailedError(f"aenv cannot build this task: {error}") from error
            raise
        await self._follow("/templates/{template}/builds/{build}/status".format(**ids))
        return await self._call("GET", f"/templates/{recipe.name}")

    async def _find(self, name: str) -> dict[str, Any] | None:
        try:
            return await self._call("GET", f"/templates/{name}")
        except SandboxException as error:
            if error.status_code == 404:
                return None
            raise

    async def _upload(self, name: str, folder: Path, digest: str) -> None:
        upload = await self._call("GET", f"/templates/{name}/files/{digest}")
        if upload["present"]:
            return
        with tempfile.TemporaryFile() as file:
            await asyncio.to_thread(pack, folder, digest, file)
            headers = {"content-length": str(file.tell())}
            client = httpx.AsyncClient(transport=client_async.get_transport(self.connection), timeout=None)
            response = await client.put(upload["url"], content=_chunks(file), headers=headers)
        if not response.is_success:
            raise handle_api_exception(response)

    async def _follow(self, path: str) -> None:
        tail: deque[str] = deque(maxlen=LOG_LINES_IN_ERROR)
        offset = 0
        while True:
            status = await self._call("GET", path, logsOffset=offset)
            for entry in status["logEntries"]:
                self.logger.log(logging.WARNING if entry["level"] == "warn" else logging.DEBUG, "%s", entry["message"])
                tail.append(entry["message"])
                offset += 1
            if status["logEntries"]:
                continue
            if status["status"] == "ready":
                return
            if status["status"] == "error":
                raise SandboxBuildFailedError("\n".join([status["reason"]["message"], "The log ends with:", *tail]))
            await asyncio.sleep(POLL_SECONDS)

    async def _call(self, method: str, path: str, body: dict[str, Any] | None = None, **query: int) -> dict[str, Any]:
        call = Call(self.connection, method, path, body, lambda answer: dict(answer or {}), query=query)
        return await when_there_is_room(call.send_async, self.logger)


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
        yield chunk
