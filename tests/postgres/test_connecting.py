"""Reaching a server: libpq's settings, TLS, and an error for each thing that can be wrong."""

import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from servers import PASSWORD, Bouncer, Server, free_port
from support import BINARY, run, secateur

from secateur import NotFoundError, SecateurError, Store


def refusal(url):
    """The kind and the words of the error. Neither the client nor the command may show the password."""
    with pytest.raises(SecateurError) as caught:
        Store(url)
    done = run([BINARY, "-v", "--db", url, "sessions", "import", "-"], status=1)
    assert caught.value.args[0] in done.stderr and caught.value.hint
    assert "s3cret" not in done.stdout + done.stderr + repr(caught.value) + str(caught.value)
    return caught.value.kind, str(caught.value)


def test_each_wrong_setting_gets_an_error_that_names_it(server):
    server.sql(
        f"CREATE USER guest PASSWORD '{PASSWORD}'",
        "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0",
        "CREATE SCHEMA occupied CREATE TABLE sessions (id int)",
    )
    Store(server.url(schema="newer")).close()
    server.sql("INSERT INTO newer.secateur_migrations VALUES (2)")
    cases = [
        (server.url(password="s3cret/x?y"), "denied", "password authentication failed"),
        (server.url(password=""), "denied", "password missing"),
        (server.url().replace(str(server.port), str(free_port())), "unavailable", "Connection refused"),
        (server.url("absent"), "not_found", '"absent" does not exist'),
        (server.url(user="guest"), "denied", "permission denied for database"),
        (server.url(user="guest", schema="newer"), "denied", "permission denied for schema"),
        (server.url("latin"), "unsupported", "LATIN1"),
        (server.url(schema="newer"), "unsupported", "version 2"),
        (server.url(schema="occupied"), "not_a_store", "already exists"),
        (server.url(sslmode="require"), "denied", "does not support TLS"),
        (server.url(sslmode="strict"), "invalid_input", "sslmode"),
        (server.url(pool="3"), "invalid_input", "unknown option"),
        (server.url(target_session_attrs="best"), "invalid_input", "target_session_attrs"),
        (server.url(schema="x" * 64), "invalid_input", "63 bytes"),
        (f"postgresql://app:{PASSWORD}/postgres", "invalid_input", "port"),
        (f"postgres:/app:{PASSWORD}@127.0.0.1/db", "invalid_input", "postgresql://"),
        (f"host=127.0.0.1 password={PASSWORD}", "invalid_input", "postgresql://"),
        (f'"{server.url()}"', "invalid_input", "postgresql://"),
        (f"jdbc:postgresql://127.0.0.1/db?password={PASSWORD}", "invalid_input", "postgresql://"),
        (f"postgresql://127.0.0.1/db&password={PASSWORD}", "invalid_input", "has an option where"),
        (f"postgresql://127.0.0.1:{server.port}?user=a@b&password=x@{PASSWORD}", "denied", '"a@b"'),
        (f"mysql://app:{PASSWORD}@127.0.0.1/db", "invalid_input", "postgresql://"),
    ]
    for url, kind, cause in cases:
        found = refusal(url)
        assert found[0] == kind and cause in found[1], (url, found)
    assert server.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'occupied'") == "1"


def test_a_server_that_never_answers_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        kind, words = refusal(f"postgresql://app:{PASSWORD}@127.0.0.1:{mute.getsockname()[1]}/db?connect_timeout=1")
    assert kind == "unavailable" and "did not answer in 1 s" in words


def test_a_wrong_password_is_named_behind_pgbouncer(server):
    with Bouncer(server) as bouncer:
        assert refusal(bouncer.url(password="s3cret"))[0] == "denied"


def test_a_prepared_schema_is_enough_and_may_have_any_name(server):
    server.sql(f"CREATE USER tenant PASSWORD '{PASSWORD}'", 'CREATE SCHEMA "a ""b"".c" AUTHORIZATION tenant')
    with Store(server.url(user="tenant", schema="a%20%22b%22.c")) as store:
        assert store.messages(store.create_session()) == []


def test_settings_come_from_the_variables_and_the_password_file(server, schema, monkeypatch, tmp_path):
    passwords = tmp_path / "pgpass"
    passwords.write_text(f"other:*:*:*:wrong\r\nlocalhost:{server.port}:*:app:{PASSWORD}\r\n")
    passwords.chmod(0o600)
    variables = {
        "HOST": server.folder,
        "PORT": server.port,
        "USER": "app",
        "DATABASE": "postgres",
        "PASSFILE": passwords,
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    with Store(f"postgresql://?schema={schema}") as store:
        store.create_session("found")
    monkeypatch.setenv("PGPASSWORD", "s3cret")
    assert refusal("postgresql://")[0] == "denied"
    monkeypatch.setenv("SECATEUR_DB", server.url(schema=schema))
    assert json.loads(run([BINARY, "--json", "sessions", "list"]).stdout)[0]["id"] == "found"


def test_the_password_is_in_no_command_line_or_report(url):
    with Store(url) as store:
        shown = [Path(f"/proc/{store._child._process.popen.pid}/cmdline").read_text(), str(store._call("open"))]
        shown.append(str(store.delete_session(store.create_session())))
    with pytest.raises(SecateurError, match="closed") as caught:
        store.create_session()
    for command in (["stats"], ["check"], ["export", "-"], ["list"]):
        done = run([BINARY, "-v", "--db", url, "sessions", *command])
        shown += [done.stdout, done.stderr]
    shown.append(run([BINARY, "--db", url, "sessions", "import", url], status=2).stderr)
    assert PASSWORD not in "".join(shown) + str(caught.value)


def test_reading_creates_nothing(server, url, schema):
    with pytest.raises(NotFoundError):
        Store(url, create=False)
    assert "no store" in run([BINARY, "--db", url, "sessions", "list"], status=1).stderr
    assert server.sql(f"SELECT to_regnamespace('{schema}')") == ""


def test_a_replica_is_read_but_not_written_and_a_list_of_hosts_finds_the_primary(server, url, schema):
    with Store(url) as store:
        store.create_session("s")
    with Server(follows=server) as replica:
        kind, words = refusal(replica.url(schema=schema))
        assert kind == "read_only" and "replica" in words
        assert secateur(replica.url(schema=schema), "sessions", "list")[0]["id"] == "s"
        with Store(url.replace("@", f"@127.0.0.1:{replica.port},")) as store:
            assert store.append("s", {"role": "user", "content": "hello"}) == 1


@pytest.mark.parametrize("release", ["15", "18"])
def test_tls_checks_what_its_mode_says(release, tmp_path, monkeypatch):
    def certify(name, subject, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-out", f"{name}.crt", "-subj", f"/CN={subject}", *more]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    by_authority = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certify("ca", "authority")
    certify("other", "another authority")
    certify("server", "server", *by_authority, "-addext", "subjectAltName=DNS:localhost")
    certify("client", "app", *by_authority)
    (tmp_path / "hba").write_text("hostssl template1 all all cert\nhostssl all all all scram-sha-256\n")
    files = {"ssl_cert_file": "server.crt", "ssl_key_file": "server.key", "ssl_ca_file": "ca.crt", "hba_file": "hba"}
    monkeypatch.chdir(tmp_path)
    with Server(release, ssl="on", **{name: tmp_path / file for name, file in files.items()}) as server:
        full = {"host": "localhost", "sslmode": "verify-full"}
        for accepted in [
            server.url(),
            server.url(sslmode="require", channel_binding="require"),
            server.url(sslmode="verify-ca", sslrootcert="ca.crt"),
            server.url(**full, sslrootcert="ca.crt"),
            server.url("template1", password="", sslcert="client.crt", sslkey="client.key"),
        ]:
            with Store(accepted) as store:
                assert store.list_sessions() == []
        for refused, cause in [
            (server.url(sslmode="disable"), "no encryption"),
            (server.url(sslmode="verify-full", sslrootcert="ca.crt"), "not valid for name"),
            (server.url(**full, sslrootcert="other.crt"), "UnknownIssuer"),
            (server.url(sslmode="require", sslrootcert="other.crt"), "UnknownIssuer"),
            (server.url(**full), "UnknownIssuer"),
            (server.url(**full, sslrootcert="missing.crt"), "missing.crt"),
            (server.url("template1"), "client certificate"),
        ]:
            assert cause in refusal(refused)[1], refused
        monkeypatch.setenv("SSL_CERT_FILE", shutil.copy("ca.crt", tmp_path / "system.pem").as_posix())
        Store(server.url(host="localhost", sslrootcert="system")).close()
