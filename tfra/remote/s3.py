"""A file in S3. Each answer is checked against the ETag, which s3fs's `cat_file` leaves out."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

import fsspec

from tfra.remote.files import RemoteFile
from tfra.remote.retrying import ChangedError

_CONNECTIONS = 64  # botocore's default is 10


def filesystem_for(url: str) -> tuple[Any, str]:
    configured = fsspec.config.conf.get("s3", {}).get("config_kwargs") or {}
    options = {"max_pool_connections": _CONNECTIONS} | configured
    return fsspec.core.url_to_fs(url, config_kwargs=options)


class S3File(RemoteFile):
    tells_its_version = True

    def request(self, offset: int, room: memoryview) -> Callable[[], int]:
        sent = asyncio.run_coroutine_threadsafe(self._fill(offset, room), self._filesystem.loop)
        return sent.result

    async def _fill(self, offset: int, room: memoryview) -> int:
        bucket, key, version = self._filesystem.split_path(self._path)
        reply = await self._filesystem._call_s3(
            "get_object",
            Bucket=bucket,
            Key=key,
            Range=f"bytes={offset}-{offset + len(room) - 1}",
            **({"VersionId": version} if version else {}),
            **self._filesystem.req_kw,
        )
        try:
            if reply["ETag"].strip('"') != str(self.marker).strip('"'):
                raise ChangedError(self.name)
            content = await reply["Body"].read()
        finally:
            reply["Body"].close()
        if len(content) == len(room):
            room[:] = content
        return len(content)
