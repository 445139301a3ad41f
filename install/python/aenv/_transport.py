"""A call is described once, as a `Call`. This module sends one, with or without blocking."""

import functools
import os
import warnings
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

import httpx
from e2b import ApiParams, ConnectionConfig, InvalidArgumentException, SandboxException
from e2b.api import client_async, client_sync, handle_api_exception

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Call(Generic[T]):
    connection: ConnectionConfig
    method: str
    path: str
    """Without a query, which httpx would replace with `query`."""
    body: Mapping[str, Any] | None
    read: Callable[[Any], T]
    """Makes the result out of the answer's JSON."""
    request_timeout: float | None = None
    """None by default, unlike the SDK's: the first use of an image or a size can take minutes."""
    query: Mapping[str, Any] = field(default_factory=dict)

    def next_request(self, pages: list[httpx.Response]) -> dict[str, Any] | None:
        """None once the answer is whole. A list may have several pages."""
        token = pages[-1].headers.get("x-next-token") if pages else None
        if pages and not token:
            return None
        body = None if self.body is None else without_none(self.body)
        query = without_none({**self.query, "nextToken": token})
        return {
            "method": self.method,
            "url": self.path,
            "params": query,
            "json": body,
            "timeout": self.request_timeout or None,
        }

    def result(self, pages: list[httpx.Response]) -> T:
        for page in pages:
            if not page.is_success:
                raise handle_api_exception(page)
            if self.method == "GET" and (nodes := page.headers.get("x-aenv-unreached")):
                raise SandboxException(f"The answer would be incomplete, as these nodes do not answer: {nodes}")
        if ignored := pages[0].headers.get("x-aenv-ignored-fields"):
            warnings.warn(f"The server is older than this package, and ignored: {ignored}", stacklevel=4)
        if len(pages) > 1:
            return self.read([item for page in pages for item in page.json()])
        return self.read(pages[0].json() if pages[0].content else None)

    def send(self) -> T:
        client = client_sync.get_api_client(self.connection).get_httpx_client()
        pages: list[httpx.Response] = []
        while request := self.next_request(pages):
            pages.append(client.request(**request))
        return self.result(pages)

    async def send_async(self) -> T:
        client = client_async.get_api_client(self.connection).get_async_httpx_client()
        pages: list[httpx.Response] = []
        while request := self.next_request(pages):
            pages.append(await client.request(**request))
        return self.result(pages)


def blocking(describe: Callable[P, Call[T]]) -> Callable[P, T]:
    @functools.wraps(describe)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return describe(*args, **kwargs).send()

    return call


def awaitable(describe: Callable[P, Call[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(describe)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await describe(*args, **kwargs).send_async()

    return call


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def connection_to(options: ApiParams) -> ConnectionConfig:
    """The SDK's settings, except that a missing URL never leads to E2B's hosted service."""
    api_url = options.get("api_url") or os.environ.get("E2B_API_URL")
    if not api_url:
        raise InvalidArgumentException("Set E2B_API_URL to the address of the aenv server, or pass api_url")
    sandbox_url = options.get("sandbox_url") or os.environ.get("E2B_SANDBOX_URL") or api_url
    complete: ApiParams = {**options, "api_url": api_url, "sandbox_url": sandbox_url}
    return ConnectionConfig(**complete)
