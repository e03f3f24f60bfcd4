"""An HTTP proxy and a SOCKS5 proxy on loopback, and a certificate for a server there."""

import datetime
import ipaddress
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LOOPBACK = "127.0.0.1"


class Proxy(socketserver.ThreadingTCPServer):
    """Speaks both protocols, and connects only to the `allowed` ports of this machine."""

    daemon_threads = True

    def __init__(self, *allowed):
        super().__init__((LOOPBACK, 0), _Relay)
        self.allowed = {urlsplit(url).port for url in allowed}
        self.protocols = set()  # that it has relayed
        self.address = f"{LOOPBACK}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        first = client.recv(65536)
        if first[:1] == b"\x05":
            client.sendall(b"\x05\x00")
            port = int.from_bytes(client.recv(512)[-2:])
            protocol, reply, forwarded = "socks", b"\x05\x00\x00\x01" + bytes(6), b""
        elif first.startswith(b"CONNECT"):
            port = int(first.split()[1].rpartition(b":")[2])
            protocol, reply, forwarded = "tunnel", b"HTTP/1.1 200 OK\r\n\r\n", b""
        else:
            port = urlsplit(first.split()[1].decode()).port
            protocol, reply, forwarded = "http", b"", first
        if port not in self.server.allowed:
            client.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            return
        self.server.protocols.add(protocol)
        with socket.create_connection((LOOPBACK, port)) as target, suppress(OSError):
            client.sendall(reply)
            target.sendall(forwarded)
            other = {client: target, target: client}
            while True:
                ready = select.select(list(other), [], [])[0][0]
                if not (data := ready.recv(65536)):
                    return
                other[ready].sendall(data)


def company_certificate(path):
    """Write a self-signed certificate for loopback to `path`, and return a server's context."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Acme")
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    Path(path).write_bytes(certificate.public_bytes(pem))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path(f"{path}.key").write_bytes(secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, f"{path}.key")
    return context
