"""What is taken out of an exception's text, and what must stay for the text to be of use."""

import base64
import json
from urllib.parse import quote

import pytest
from support.planted_secrets import labels_in, planted

from triga import (
    Unavailable,
)
from triga.runtime.redaction.rewrites import comparable_args, secrets_added
from triga.runtime.store.redis.connection import connection_to
from triga.secrecy.masking import hide, masking_secrets, secret_variants, without_secrets

WITH_A_SECRET = [
    "401 Client Error: Unauthorized for url: https://crm.example/v1/find?api_key=§&name=Bo",
    *(f"GET https://maps.example/find?q=Oslo&{name}=§" for name in ("key", "token", "sig", "signature")),
    *(
        f"for url 'https://s3.example/a?X-Amz-{name}=§'"
        for name in ("Signature", "Credential", "Security-Token")
    ),
    "Max retries exceeded with url: /weather?appid=§ (Caused by NewConnectionError)",
    '<a href="/find?q=1&amp;accessToken=§">',
    "https://sso.example/?next=https%3A%2F%2Fcrm.example%2F%3Fkey%3D§%26page%3D2",
    "next=postgres%253A%252F%252Fshop%253A§%2540db%252Fshop",
    "could not connect to postgresql+psycopg://shop:§@db.internal:5432/shop",
    "redis://:§@cache:6379/0 is away",
    "amqp://shop:a@§@queue/ refused",
    "amqp://shop:a/§@queue/ refused",
    "https://§0123456789@git.example/shop.git",
    "dial shop:§@tcp(db:3306)/shop",
    "host=db user=shop password=§ dbname=shop",
    "Driver={SQL Server};UID=shop;PWD=§;",
    "Driver={SQL Server};UID=shop;PWD={a;§};",
    "AccountName=shop;AccountKey=a/§+b==;EndpointSuffix=example",
    *(
        f"Authorization: {scheme}§\r\nAccept: */*"
        for scheme in ("", "Bearer ", "Basic ", "Token ", "Zoho-oauthtoken ")
    ),
    'Authorization: Digest username="bo", response="§"',
    "Cookie: theme=dark; visit=§; lang=en",
    "Set-Cookie: visit=§; Path=/",
    "X-API-Key: §",
    "Ocp-Apim-Subscription-Key: §",
    "X-Shop-Key: §",
    "{'Authorization': 'Token §', 'Accept': '*/*'}",
    json.dumps(json.dumps({"headers": {"x-api-key": "§"}}, ensure_ascii=False), ensure_ascii=False),
    "[(b'host', b'crm'), (b'cookie', b'visit=§')]",
    "<CIMultiDictProxy('Host': 'crm', 'X-Auth-Token': '§')>",
    "{'X-Api-Key': ['§']}",
    "Settings(user='shop', client_secret='a §', port=5)",
    "The server refused bearer §.",
    "Invalid API key: §",
    "Incorrect API key provided: §.",
    "Command '['sync', '--password', '§']' returned 1",
    "sync --token § failed",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJibyJ9.§ has expired",
    *(f"{start}§0123456789AB is revoked" for start in ("sk-proj-", "sk_live_", "ghp_", "xoxb-", "AKIA")),
    "-----BEGIN RSA PRIVATE KEY-----\nMIIB\n§\n-----END RSA PRIVATE KEY----- cannot be read",
    "404 for https://hooks.slack.com/services/T01/B02/§",
]
ORDINARY = [
    "No order ORD-2026-004711 for ann@example.com, +31 20 123 4567, paid from NL91ABNA0417164300.",
    'duplicate key value violates unique constraint "pk_orders_customer_id": Key (id)=(7) already exists',
    "KeyError: 'customer_17'",
    "No entry with key=colour, or with {'key': 'SHOP-123'}",
    "Invalid token: expired. Unexpected token: FROM",
    "password: Field required; api_key: Input should be a valid string",
    "max_tokens=4096 is too high; prompt_tokens: 12000",
    "404 for https://shop.example:8443/users/ann@example.com?page=2&sort_key=name&code=SAVE20",
    "idempotency_key=4f9a1c77e0b2d64f9a1c77e0b2d6aaaa was used for 550e8400-e29b-41d4-a716-446655440000",
    "Send `Authorization: Bearer TOKEN`. Basic authentication is off.",
    "Expected one of ['username', 'password', 'email']",
    "50% of caf%C3%A9.csv is missing, at commit 26d3fbb0c1a9e4f7",
]


@pytest.mark.parametrize("text", WITH_A_SECRET)
@pytest.mark.parametrize("secret", ["q7Zr2Lm9", "MARKEDmarkedMARKED"])
def test_a_secret_is_told_by_its_place(text, secret):
    clean = without_secrets(text.replace("§", secret))
    assert secret not in clean and "[credential]" in clean
    assert without_secrets(clean) == clean


def test_the_rest_of_the_text_stays():
    said = "401 for https://bo:pw@crm.example/find?api_key=abc123&mail=ann@example.com"
    expected = "401 for https://[credential]@crm.example/find?api_key=[credential]&mail=ann@example.com"
    assert without_secrets(said) == expected


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_data_stays(text):
    assert without_secrets(text) == text


def test_a_known_value_is_found_however_it_is_encoded():
    secret = 'open/se+same "now"&ever'
    spellings = [secret, quote(secret, safe=""), quote(quote(secret)), json.dumps(secret)[1:-1]]
    with masking_secrets([secret]):
        assert {without_secrets(f"refused {each} twice") for each in spellings} == {
            "refused [credential] twice"
        }
    for user in ("a", "ab", "abc"):
        echo = base64.b64encode(f"{user}:{secret}".encode()).decode()
        assert len(hide(echo, secret_variants(secret)).replace("[credential]", "")) <= 12
    assert without_secrets(secret) == secret


def test_variables_with_secret_names_are_known(monkeypatch):
    secret = {
        "CRM_API_KEY": "plain-words-only",
        "PGPASSWORD": "swordfish",
        "SECRET_KEY_BASE": "4f9a1c77e0b2d6",
        "SHOP_URL": "postgres://shop:tr0ub%40dor@db/shop",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=aaaabbbb,authorization=Bearer%20ccccdddd",
    }
    ordinary = {"SHOP_REGION": "eu-west-1", "TOKEN_URL": "https://sso.example/v2", "SORT_KEY": "created_at"}
    for name, value in (secret | ordinary).items():
        monkeypatch.setenv(name, value)
    said = "plain-words-only swordfish 4f9a1c77e0b2d6 tr0ub@dor aaaabbbb ccccdddd"
    assert set(without_secrets(said).split()) == {"[credential]"}
    assert without_secrets(kept := " ".join(ordinary.values())) == kept


@pytest.mark.parametrize(
    "unit",
    ["a", "a:", "://a:", "://a:@", "key='", 'token:\\"', "eyJ", "%41", "sk-", "cookie: a=b;", "key=a", "-"],
)
def test_a_long_hostile_text_is_got_through(unit):
    """Were a pattern quadratic, this would outlast the suite's timeout."""
    assert without_secrets(unit * (300_000 // len(unit)))


def test_only_credentials_among_added_values_are_hidden_and_may_change():
    own = {"url": "https://crm.example/a1b2c3d4e5f6", "amount": 500}
    harmless = {
        "currency": "EUR",
        "amount": 100,
        "to": "DE89370400440532013000",
        "zone": "Europe/Amsterdam",
        "key": "acme/report-2026.csv",
        "tenant_id": "550e8400-e29b-41d4-a716-446655440000",
    }
    assert secrets_added(own, harmless) == [] and comparable_args(own, harmless) == own | harmless

    def added(secret):
        return {"api_key": secret, "url": f"{own['url']}?key={secret}", "headers": {"X-Auth-Token": secret}}

    assert set(secrets_added(own, added("old-one"))) == {"old-one"}
    assert comparable_args(own, added("old-one")) == comparable_args(own, added("new-one"))
    for changes in (
        {"auth": "bo:old-one"},
        {"token_value": "old-one"},
        {"headers": {"X-Shop-Key": "old-one"}},
    ):
        assert "old-one" in secrets_added(own, changes)[0]
    assert secrets_added(own, {"account": "crm-4f9a1c77e0b2d6"}) == ["crm-4f9a1c77e0b2d6"]


@pytest.mark.parametrize(
    "text",
    [
        "Command '['curl', '-u', 'bot:§', 'https://crm.example']' returned non-zero exit status 22.",
        "Command 'mysql -uroot -p§ shop' returned non-zero exit status 1.",
        "get() got auth=('bot', '§')",
        "Invalid header value b'Token §\\n'",
        "Invalid API key '§'",
        "cannot connect scott/§@db:1521/orcl",
        "<soap:Password>§</soap:Password>",
        "1 validation error\napi_key\n  String is too short [type=string_too_short, input_value='§']",
    ],
)
def test_a_login_in_a_command_a_call_or_prose_is_taken_out(text):
    assert without_secrets(text.replace("§", "Zq7xK2mP9vL4wB8n")) == text.replace("§", "[credential]")
    for plain in (
        "Unexpected token identifier_12",
        "actions/checkout@v4",
        "mkdir -pv out",
        "<Name>Bo</Name>",
    ):
        assert without_secrets(plain) == plain


@pytest.mark.parametrize("scheme", ["redis", "redis+sentinel"])
def test_a_password_that_breaks_its_url_is_not_quoted(scheme):
    with pytest.raises(Unavailable, match="not valid") as failed:
        connection_to(f"{scheme}://shop:{planted('password')}/x@127.0.0.1:1/0")
    assert labels_in(failed.value) == set()
