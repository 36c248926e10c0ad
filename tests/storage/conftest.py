import logging
import uuid
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from kmassets.core import objects


class Bucket:
    """A new bucket of the server, as another program sees it, and the requests that the server got."""

    def __init__(self, client):
        self.client, self.name, self.requests, self.fault = client, f"b{uuid.uuid4().hex[:8]}", [], None
        client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def put_folder(self, folder):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(path.as_posix(), path.read_bytes())
        return self / folder

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix=""):
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return [own["Key"] for own in listed]

    def visible(self, prefix):
        return {key[len(prefix) + 1 :]: self.get(key) for key in self.keys(f"{prefix}/") if ".kmassets" not in key}

    def count(self, method, ending=""):
        return sum(own == method and path.endswith(ending) for own, path in self.requests)


@pytest.fixture(scope="session")
def s3_server():
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield server._server, endpoint, boto3.client("s3", endpoint_url=endpoint)  # noqa: SLF001
    server.stop()


@pytest.fixture
def new_machine(tmp_path_factory, monkeypatch):
    """Calling it gives the next commands an empty working folder."""

    def move():
        monkeypatch.setenv("KMASSETS_WORK", str(tmp_path_factory.mktemp("work")))
        objects.forget()

    move()
    return move


@pytest.fixture
def bucket(s3_server, monkeypatch, new_machine):  # noqa: ARG001
    server, endpoint, client = s3_server
    own, moto = Bucket(client), server.app

    def app(environ, start_response):
        own.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        faulty = own.fault and own.fault(*own.requests[-1])
        return faulty(moto, environ, start_response) if faulty else moto(environ, start_response)

    monkeypatch.setattr(server, "app", app)
    monkeypatch.setattr(objects, "_PAUSES", (0, 0))
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    return own
