"""Checking that a cluster which a test has started lets in only who holds its key."""

import asyncio
import ssl

from distributed.comm import connect

from distfrag._runtime.clusters.keys import write_key


async def _gets_in(address, context, seconds):
    try:
        comm = await connect(address, timeout=seconds, ssl_context=context)
    except OSError:
        return False
    await comm.close()
    return True


def _client_context(key=None):
    """It trusts any server, so it is the server that turns it away."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if key is not None:
        context.load_cert_chain(key)
    return context


def assert_needs_its_key(client, tmp_path):
    """Try the scheduler, a worker and its nanny: with the key, with another, with none, and without TLS."""
    worker, facts = min(client.scheduler_info()["workers"].items())
    addresses = [client.scheduler.address, worker, facts["nanny"]]
    own = client.security.get_connection_args("client")["ssl_context"]
    write_key(tmp_path / "other.pem")
    others = [("tls", _client_context(tmp_path / "other.pem")), ("tls", _client_context()), ("tcp", None)]

    async def try_all(tries, seconds):
        return await asyncio.gather(*(_gets_in(address, context, seconds) for address, context in tries))

    assert all(asyncio.run(try_all([(address, own) for address in addresses], 60)))
    tries = [(address.replace("tls", scheme), context) for address in addresses for scheme, context in others]
    assert not any(asyncio.run(try_all(tries, 2)))
