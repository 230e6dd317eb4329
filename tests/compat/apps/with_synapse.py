"""Starts Synapse on a port, has a new user talk in a room, prints what each sync delivers, and stops it."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psycopg2

port, user = int(sys.argv[1]), sys.argv[2]
unlimited = {"per_second": 1000, "burst_count": 1000}
settings = {
    "server_name": "localhost",
    "listeners": [
        {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}
    ],
    "database": {"name": "psycopg2", "args": {"dbname": os.environ["PGDATABASE"]}},
    "signing_key_path": "signing.key",
    "media_store_path": "media",
    "macaroon_secret_key": os.environ["PGPASSWORD"],
    "enable_registration": True,
    "enable_registration_without_verification": True,
    "rc_message": unlimited,
    "background_updates": {"sleep_enabled": False},
    # Presence is written on a timer.
    "presence": {"enabled": False},
    # It talks to no other server.
    "report_stats": False,
    "federation_domain_whitelist": [],
    "send_federation": False,
    "trusted_key_servers": [],
}


def call(method, path, body=None, token=None):
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/_matrix/client/{path}", data, headers, method=method)
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def is_ready():
    """It answers, and has finished the migrations that it runs in the background."""
    try:
        call("GET", "versions")
    except OSError:
        return False
    with psycopg2.connect("") as connection, connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM background_updates")
        return cursor.fetchone() == (0,)


def talk():
    account = {"username": user, "password": os.environ["PGPASSWORD"], "auth": {"type": "m.login.dummy"}}
    token = call("POST", "v3/register", account)["access_token"]
    room = call("POST", "v3/createRoom", {}, token)["room_id"]
    position = call("GET", "v3/sync", token=token)["next_batch"]
    for number in range(3):
        message = {"msgtype": "m.text", "body": f"message {number} of {user}"}
        event = call("PUT", f"v3/rooms/{room}/send/m.room.message/{number}", message, token)["event_id"]
        answer = call("GET", f"v3/sync?since={position}&timeout=0", token=token)
        rooms = answer.get("rooms", {}).get("join", {}).values()
        bodies = [event["content"].get("body") for joined in rooms for event in joined["timeline"]["events"]]
        position = answer["next_batch"]
        print(position, bodies)
        assert bodies == [message["body"]], "the message was not delivered"
        call("POST", f"v3/rooms/{room}/receipt/m.read/{event}", {}, token)


Path("homeserver.yaml").write_text(json.dumps(settings))
command = [sys.executable, "-m", "synapse.app.homeserver", "--config-path=homeserver.yaml"]
if not Path("signing.key").exists():
    subprocess.run([*command, "--generate-keys"], check=True, stdout=subprocess.DEVNULL)
with open("synapse.log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as synapse:
    try:
        deadline = time.monotonic() + 300
        while not is_ready():
            if synapse.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"Synapse did not start:\n{Path('synapse.log').read_text()[-2000:]}")
            time.sleep(0.1)
        talk()
    finally:
        synapse.terminate()
