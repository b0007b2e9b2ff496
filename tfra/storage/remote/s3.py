"""Files in S3. Each answer is checked against the ETag, which s3fs's `cat_file` leaves out."""

from __future__ import annotations

from collections.abc import Callable

import aiohttp
import fsspec.asyn
from botocore import exceptions
from fsspec import AbstractFileSystem

from tfra.storage.remote.clients import Client, ClientFile, FileInfo
from tfra.storage.remote.files import RemoteFile
from tfra.storage.remote.retrying import ChangedError, Result, error_for

_CONNECTIONS = 64  # botocore's default is 10
_BROKEN = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


class S3Client(Client):
    """s3fs and botocore each try again by default, which would multiply tfra's tries."""

    def __init__(self, url: str) -> None:
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs") or {}
        once = {"retries": {"total_max_attempts": 1}}
        options = {"max_pool_connections": _CONNECTIONS} | configured | once
        super().__init__(url, config_kwargs=options)

    def call(self, name: str, request: Callable[[AbstractFileSystem], Result]) -> Result:
        def once(filesystem: AbstractFileSystem) -> Result:
            filesystem.retries = 1
            try:
                return request(filesystem)
            except (*_BROKEN, aiohttp.ClientError) as error:
                raise ConnectionError(str(error)) from None
            except OSError as error:
                answer = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
                status = answer.get("HTTPStatusCode", 0)
                if status == 416:  # The file has become shorter than the range.
                    raise ChangedError(name) from None
                if status in (408, 429) or status >= 500:
                    raise error_for(status, answer["HTTPHeaders"].get("retry-after")) from None
                raise

        return super().call(name, once)

    def file(self, path: str, url: str, info: FileInfo) -> RemoteFile:
        if info.get("ETag"):
            return S3File(self, path, url, info)
        return ClientFile(self, path, url, info)


class S3File(ClientFile):
    tells_its_version = True

    def _read(self, filesystem: AbstractFileSystem, start: int, end: int) -> bytes:
        bucket, key, version = filesystem.split_path(self._path)
        reply = filesystem.call_s3(
            "get_object",
            Bucket=bucket,
            Key=key,
            Range=f"bytes={start}-{end - 1}",
            **({"VersionId": version} if version else {}),
            **filesystem.req_kw,
        )
        try:
            if reply["ETag"].strip('"') != str(self.marker).strip('"'):
                raise ChangedError(self.name)
            return fsspec.asyn.sync(filesystem.loop, reply["Body"].read)
        finally:
            filesystem.loop.call_soon_threadsafe(reply["Body"].close)
