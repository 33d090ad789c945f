"""s3_server.py PORT: moto's S3 alone, which need not work out whose each request is."""

import functools
import logging
import sys

import botocore.utils
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    # Each listing would parse the time of every object again.
    botocore.utils.parse_timestamp = functools.cache(botocore.utils.parse_timestamp)
    app = create_backend_app("s3")
    make_server("127.0.0.1", int(sys.argv[1]), app, threaded=True).serve_forever()
