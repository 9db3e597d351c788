"""The few S3 requests that a store needs, with paging, timeouts and error handling."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from fleetui.stores.address import host_name, take_options
from fleetui.stores.backend import Conflict, StoreError, StoreRefusesWrites
from fleetui.stores.refusals import S3_CODES
from fleetui.stores.store import READERS, TIMEOUT

if not find_spec("boto3"):  # It is slow to import, so that waits for the first request.
    raise ModuleNotFoundError(name="boto3")

_RACES = ("NoSuchKey", "404", "PreconditionFailed", "ConditionalRequestConflict")
_DELETES_AT_ONCE = 1_000


class S3Object(NamedTuple):
    """An object as a listing describes it."""

    name: str
    """Under the URL's prefix."""
    etag: str


class Bucket:
    """The objects under one prefix of a bucket. It connects at the first request."""

    def __init__(self, url: str) -> None:
        rest, self._options = take_options(url, "endpoint", "region", "profile")
        self._url = urlsplit(rest)
        self._name = self._url.netloc.rpartition("@")[2]
        if self._url.query or not self._name or ":" in self._name:
            raise ValueError("use s3://bucket/prefix, with any of ?endpoint= &region= &profile=")
        self._prefix = f"{unquote(self._url.path).strip('/')}/".lstrip("/")
        variables = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        self._endpoint = self._options.get("endpoint") or variables
        self.is_named = bool(self._url.path)
        """The URL names a prefix or, with a bare slash, says that there is none."""
        self.location = self.path = f"s3://{self._name}/{self._prefix}"
        if self._endpoint:
            endpoint = urlsplit(self._endpoint)
            if endpoint.scheme not in ("http", "https") or not endpoint.hostname:
                raise ValueError("the endpoint is a URL such as https://s3.example.com")
            self.location += f"?endpoint={host_name(endpoint.hostname)}:{endpoint.port or ''}"
        self._lock = Lock()
        self._client: Any = None

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[S3Object]:
        request = {"Prefix": self._prefix + folder}
        if not deep:
            request["Delimiter"] = "/"
        if after:
            request["StartAfter"] = self._prefix + after
        while True:
            with self._requesting() as client:
                page = client.list_objects_v2(Bucket=self._name, **request)
            for found in page.get("Contents", ()):
                name = found["Key"].removeprefix(self._prefix)
                # Some servers ignore the delimiter or where to start.
                if name > after and (deep or "/" not in name[len(folder) :]):
                    yield S3Object(name, found["ETag"].strip('"'))
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def get(self, listed: S3Object) -> bytes:
        """Raises `Conflict` if it is no longer as it was listed."""
        with self._requesting() as client:
            reply = client.get_object(**self._at(listed.name), IfMatch=f'"{listed.etag}"')
            body: bytes = reply["Body"].read()
            return body

    def metadata(self, name: str) -> dict[str, str]:
        with self._requesting() as client:
            found = client.head_object(**self._at(name))["Metadata"]
        return {field.lower(): value for field, value in found.items()}

    def put(self, name: str, body: bytes, metadata: dict[str, str], etag: str = "") -> S3Object:
        """With `etag`, raises `Conflict` unless that is what it overwrites."""
        request = self._at(name) | ({"IfMatch": f'"{etag}"'} if etag else {})
        with self._requesting() as client:
            reply = client.put_object(
                **request, Body=body, Metadata=metadata, ContentType="application/x-ndjson"
            )
        return S3Object(name, reply["ETag"].strip('"'))

    def delete(self, objects: Sequence[S3Object]) -> None:
        for start in range(0, len(objects), _DELETES_AT_ONCE):
            some = objects[start : start + _DELETES_AT_ONCE]
            request = {
                "Objects": [{"Key": self._prefix + part.name} for part in some],
                "Quiet": True,
            }
            with self._requesting() as client:
                failed = client.delete_objects(Bucket=self._name, Delete=request).get("Errors")
            if failed:  # The request as a whole still answers 200.
                name, code = failed[0]["Key"], failed[0]["Code"]
                kind = StoreRefusesWrites if code in S3_CODES else StoreError
                raise kind(f"could not delete {name}: {code}")

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
                self._client = None

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + name}

    @contextmanager
    def _requesting(self) -> Iterator[Any]:
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        try:
            with self._lock:
                client = self._client = self._client or self._connect()
            yield client
        except ClientError as error:
            raced = error.response.get("Error", {}).get("Code") in _RACES
            raise (Conflict if raced else StoreError)(str(error)) from error
        except (BotoCoreError, HTTPError, OSError, ValueError) as error:
            raise StoreError(str(error)) from error
        except KeyError as error:
            raise StoreError(f"the endpoint does not answer as S3 does: no {error}") from error

    def _connect(self) -> Any:
        import boto3
        import botocore.session
        from botocore.config import Config

        core = botocore.session.Session(profile=self._options.get("profile"))
        # No time is ever used, and parsing them is most of what a listing costs.
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        config = Config(
            connect_timeout=TIMEOUT / 2,
            read_timeout=TIMEOUT,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=4 * READERS,
            # Many servers that speak S3 refuse the checksums that boto3 adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return boto3.Session(botocore_session=core).client(
            "s3",
            endpoint_url=self._endpoint,
            region_name=self._options.get("region"),
            aws_access_key_id=unquote(self._url.username or "") or None,
            aws_secret_access_key=unquote(self._url.password or "") or None,
            config=config,
        )
