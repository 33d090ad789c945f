"""Proxies that make the S3 server behave as other object stores do, by their documentation."""

import re
import threading
import uuid
from html import unescape
from urllib.parse import parse_qsl, unquote_plus, urlsplit
from xml.etree import ElementTree

from support.proxy import Proxy, s3_error


def _query(request):
    return dict(parse_qsl(urlsplit(request.target).query, keep_blank_values=True))


def _text(xml, tag):
    return unescape(re.search(f"<{tag}>(.*?)</{tag}>", xml)[1])


def _with_etag(xml, etag):
    return re.sub("<ETag>.*?</ETag>", f"<ETag>{etag}</ETag>", xml)


class RandomETags(Proxy):
    """As with SSE-KMS, each write gets a new ETag, even a copy. For one bucket, and small files."""

    def __init__(self, s3_environment):
        self._etags, self._one_at_a_time = {}, threading.Lock()
        super().__init__(s3_environment)

    def _is_stale(self, key, etag):
        return key in self._etags and etag.strip('"') != self._etags[key].strip('"')

    def _if_unchanged(self, entry):
        key = _text(entry[0], "Key")
        is_stale = self._is_stale(key, _text(entry[0], "ETag"))
        return f"<Object><Key>{uuid.uuid4().hex if is_stale else key}</Key></Object>"

    def _as_listed(self, entry):
        return _with_etag(entry[0], self._etags[unquote_plus(_text(entry[0], "Key"))])

    def forward(self, request):
        with self._one_at_a_time:
            condition = request.headers.pop("If-Match", None)
            if condition and self._is_stale(request.key, condition):
                return s3_error(412, "PreconditionFailed")
            if condition and request.method == "PUT":  # the server knows whether it is still there
                request.headers["If-Match"] = self._etags.get((request.key, "own"), condition)
            if "delete" in _query(request):
                body = re.sub("<Object>.*?</Object>", self._if_unchanged, request.body.decode())
                request.body = body.encode()
                request.headers["Content-Length"] = str(len(request.body))
            reply = super().forward(request)
            if reply.status >= 300:
                return reply
            header = next((name for name in reply.headers if name.lower() == "etag"), None)
            if request.method == "PUT" and request.key:
                self._etags[request.key] = etag = f'"{uuid.uuid4().hex}"'
                self._etags[request.key, "own"] = reply.headers.get(header)
                reply.body = _with_etag(reply.body.decode(), etag).encode()
            if "list-type" in _query(request):
                listed = re.sub(
                    "(?s)<Contents>.*?</Contents>", self._as_listed, reply.body.decode()
                )
                reply.body = listed.encode()
            elif header:
                reply.headers[header] = self._etags[request.key]
            return reply


class UploadsInPages(Proxy):
    """It lists one unfinished upload at a time."""

    markers = ("Key", "UploadId")

    def forward(self, request):
        reply, query = super().forward(request), _query(request)
        if request.method != "GET" or "uploads" not in query or reply.status >= 300:
            return reply
        entries = re.findall("(?s)<Upload>.*?</Upload>", reply.body.decode())
        uploads = {tuple(_text(entry, tag) for tag in self.markers): entry for entry in entries}
        after = (query.get("key-marker", ""), query.get("upload-id-marker", "~"))
        rest = sorted(names for names in uploads if names > after)
        page = "".join(uploads[names] for names in rest[:1])
        if len(rest) > 1:
            page += "<IsTruncated>true</IsTruncated>"
            for tag, name in zip(self.markers, rest[0], strict=True):
                page += f"<Next{tag}Marker>{name}</Next{tag}Marker>"
        reply.body = f"<ListMultipartUploadsResult>{page}</ListMultipartUploadsResult>".encode()
        return reply


class DirectoryBucket(RandomETags, UploadsInPages):
    """It takes only prefixes that end in a slash, and its listings are not sorted."""

    markers = ("Key",)

    def forward(self, request):
        query = _query(request)
        if query.get("prefix", "")[-1:] not in ("", "/") or "upload-id-marker" in query:
            return s3_error(400, "InvalidRequest")
        reply = super().forward(request)
        if "list-type" in query and reply.status < 300:
            listing = ElementTree.fromstring(reply.body)
            listing[:] = sorted(listing, key=lambda _: uuid.uuid4())
            reply.body = ElementTree.tostring(listing)
        return reply


class NoBatchDelete(Proxy):
    """As Google's S3 endpoint."""

    def forward(self, request):
        if "delete" in _query(request):
            return s3_error(400, "NotImplemented")
        return super().forward(request)


IMITATIONS = [RandomETags, DirectoryBucket, NoBatchDelete]
