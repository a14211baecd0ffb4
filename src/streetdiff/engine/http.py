"""A ceiling on the size of HTTP replies, so that no server can fill this machine's memory."""

from collections.abc import Callable
from typing import Any

from streetdiff.errors import ItemError


def size_limit(megabytes: int) -> Callable[[Any], None]:
    """A response hook for httpx, or for the openai package's fork of it.

    It raises ItemError as soon as the body, once decompressed, has passed the limit.
    """

    def read(response: Any) -> None:
        chunks, size = [], 0
        for chunk in response.iter_bytes():
            if (size := size + len(chunk)) > megabytes * 1e6:
                raise ItemError(f"A reply was over the limit of {megabytes} MB.")
            chunks.append(chunk)
        response._content = b"".join(chunks)  # As Response.read does, which takes no limit.

    return read
