"""Tells URLs from paths, and keeps their secrets out of messages and the cache."""

from __future__ import annotations

import hashlib
import re

# The parameters that grant access, rather than choose a file: S3's, GCS's, CloudFront's, Azure's.
_SIGNING = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|signature|expires|policy"
    r"|key-pair-id|sig|s[eiprstv]|s[ip][pr]|srt|ss|sk[a-z]+id|sk[estv]|(access_)?token)=",
    re.IGNORECASE,
)


class MatchedName(str):
    """A path or URL that names one file, whatever `*`, `?` or `[` it holds."""


def is_url(name: str) -> bool:
    return re.match(r"([a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]+://", name) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def without_secrets(text: str) -> str:
    """Of a URL, or of an error that quotes one: users, passwords, tokens and signed queries."""
    # What precedes the "@" in abfs:// and abfss:// is a container.
    text = re.sub(r"(?<!abfs)(?<!abfss)://[^/\s]*@", "://", text)
    return re.sub(r"((?:https?://|['\" ]/)[^?\n]*)\?[^\s'\"]*", r"\1", text)


def name_of(url: str, with_signature: bool = False) -> str:
    """For messages and keys. A query may be secret and may choose the file, so it is hashed."""
    found = re.search(r"https?://[^?]*\?(.*)", url)
    parameters = found[1].split("&") if found else []
    query = "&".join(
        parameter for parameter in parameters if with_signature or not _SIGNING.match(parameter)
    )
    suffix = f"?{hashlib.sha256(query.encode()).hexdigest()[:12]}" if query else ""
    return without_secrets(url) + suffix
