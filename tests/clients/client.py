"""Moves a file with a Python client: client.py CLIENT URL (put | append | get) LOCAL REMOTE."""

import importlib
import sys
from pathlib import Path
from urllib.parse import urlsplit


def hdfs_native(library, url, action, data, path):
    client = library.Client(url)
    if action == "get":
        with client.read(path) as file:
            return file.read()
    with client.create(path) if action == "put" else client.append(path) as file:
        file.write(data)
    return None


def hdfs(library, url, action, data, path):
    client = library.InsecureClient(url, user="root")
    if action == "get":
        with client.read(path) as file:
            return file.read()
    return client.write(path, iter([data]), append=action == "append")


def fsspec(library, url, action, data, path):
    address = urlsplit(url)
    client = library.filesystem("webhdfs", host=address.hostname, port=address.port, user="root")
    with client.open(path, {"put": "wb", "append": "ab", "get": "rb"}[action]) as file:
        return file.read() if action == "get" else file.write(data)


def main(name, url, action, local, remote):
    client = {"hdfs_native": hdfs_native, "hdfs": hdfs, "fsspec": fsspec}[name]
    data = b"" if action == "get" else Path(local).read_bytes()
    result = client(importlib.import_module(name), url, action, data, remote)
    if action == "get":
        Path(local).write_bytes(result)


main(*sys.argv[1:])
