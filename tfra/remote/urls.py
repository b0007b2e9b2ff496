"""Tells URLs from paths, and keeps their secrets out of messages and the cache."""

from __future__ import annotations

import re


def is_url(name: str) -> bool:
    return re.match(r"([a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]+://", name) is not None


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://")) and "::" not in url


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def without_secrets(text: str) -> str:
    """Of a URL, or of an error that quotes one: users, passwords, tokens and signed queries."""
    return re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^/\s]*@", "://", text))
