"""A TLS peer that leaves takes no other connection along. The fault shows only with a recent OpenSSL."""

import asyncio
import socket
import ssl

import dask
from distributed import Client, LocalCluster
from tornado.iostream import SSLIOStream, StreamClosedError

from distfrag import resources
from distfrag._runtime.clusters.keys import write_key
from distfrag._runtime.limits import active_client


def test_a_write_to_a_dead_peer_leaves_other_connections_open(tmp_path):
    write_key(key := tmp_path / "key.pem")

    async def connection():
        server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        server.load_cert_chain(key)
        client.load_verify_locations(key)
        client.check_hostname = False
        ends = [
            SSLIOStream(context.wrap_socket(end, context is server, do_handshake_on_connect=False))
            for context, end in zip((server, client), socket.socketpair(), strict=True)
        ]
        return await asyncio.gather(*(end.wait_for_handshake() for end in ends))

    async def message_after_a_broken_pipe():
        (ours, theirs), (broken, dead) = await connection(), await connection()
        dead.close()
        assert isinstance(broken.write(b"x").exception(), StreamClosedError)
        message = ours.read_bytes(5)
        await theirs.write(b"alive")
        try:
            return await message
        finally:
            ours.close()
            theirs.close()

    with resources(workers=1):
        client = active_client()
        assert asyncio.run(message_after_a_broken_pipe()) == b"alive"
        assert list(client.run(message_after_a_broken_pipe).values()) == [b"alive"]


def test_a_cluster_that_is_only_joined_is_not_patched(tmp_path):
    def closer():
        return SSLIOStream.close.__module__

    write_key(key := tmp_path / "key.pem")
    pairs = {role: {"cert": str(key), "key": str(key)} for role in ("client", "scheduler", "worker")}
    on_loopback = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.config.set(
            {
                "distributed.comm.tls": {
                    "ca-file": str(key),
                    "min-version": 1.2,
                    "max-version": None,
                    "ciphers": None,
                    **pairs,
                }
            }
        ),
        LocalCluster(n_workers=1, host="127.0.0.1", protocol="tls", **on_loopback) as cluster,
    ):
        with resources(scheduler=cluster.scheduler_address):
            active_client()
        with Client(cluster) as client:
            assert list(client.run(closer).values()) == ["tornado.iostream"]
        assert not any("distfrag" in str(plugin) for plugin in cluster.scheduler.worker_plugins.values())
