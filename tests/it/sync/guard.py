"""Puts TLS and SCRAM-SHA-256 in front of a mock Kafka broker, which has neither.

Arguments: the broker's port, a certificate, its key, and the password of any user. Prints its own port.
"""

import base64
import contextlib
import hashlib
import hmac
import socket
import ssl
import struct
import sys
import threading

METADATA, COORDINATOR, HANDSHAKE, VERSIONS, AUTHENTICATE = 3, 10, 17, 18, 36
SALT, ITERATIONS = b"salt", 4096


def sized(data, size="i"):
    return struct.pack(f">{size}", len(data)) + data


def receive(stream):
    return stream.read(struct.unpack(">i", stream.read(4))[0])


def sign(key, message):
    return hmac.digest(key, message, "sha256")


def scram(password):
    """Takes the client's messages, and yields the server's. The last is None for a wrong password."""
    first = (yield).split(b",", 2)[2]
    challenge = b"r=%sx,s=%s,i=%d" % (first.split(b",r=")[1], base64.b64encode(SALT), ITERATIONS)
    last, proof = (yield challenge).split(b",p=")
    exchange = b",".join([first, challenge, last])
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), SALT, ITERATIONS)
    key = sign(salted, b"Client Key")
    signature = sign(hashlib.sha256(key).digest(), exchange)
    is_right = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(key, signature, strict=True))
    yield b"v=" + base64.b64encode(sign(sign(salted, b"Server Key"), exchange)) if is_right else None


def serve(connection, own_port, port, password):
    with (
        contextlib.suppress(OSError, struct.error),
        context.wrap_socket(connection, server_side=True) as client,
        socket.create_connection(("127.0.0.1", port)) as broker,
    ):
        requests, replies, login, is_in = client.makefile("rb"), broker.makefile("rb"), scram(password), False
        next(login)
        while True:
            request = receive(requests)
            kind, version, _, name_length = struct.unpack_from(">hhih", request)
            reply = request[4:8]
            if kind == HANDSHAKE:
                reply += struct.pack(">hi", 0, 1) + sized(b"SCRAM-SHA-256", "h")
            elif kind == AUTHENTICATE:
                answer = login.send(request[14 + name_length :])
                is_in = bool(answer and answer.startswith(b"v="))
                reply += struct.pack(">h", 0 if answer else 58) + sized(b"" if answer else b"bad credentials", "h")
                reply += sized(answer or b"")
            elif is_in or kind == VERSIONS:
                broker.sendall(sized(request))
                reply = receive(replies)
            else:
                return
            if kind == VERSIONS and version < 3:
                (count,) = struct.unpack_from(">i", reply, 6)
                added = struct.pack(">ihhhhhh", count + 2, HANDSHAKE, 0, 1, AUTHENTICATE, 0, 0)
                reply = reply[:6] + added + reply[10:]
            elif kind in (METADATA, COORDINATOR):
                reply = reply.replace(
                    b"127.0.0.1" + struct.pack(">i", port), b"localhost" + struct.pack(">i", own_port)
                )
            client.sendall(sized(reply))


port, certificate, key, password = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, key)
listener = socket.create_server(("127.0.0.1", 0))
own_port = listener.getsockname()[1]
print(own_port, flush=True)
while True:
    threading.Thread(target=serve, args=(listener.accept()[0], own_port, int(port), password), daemon=True).start()
