"""Users, and what stands in for their passwords: sessions and API tokens."""

from sqlalchemy import BigInteger, Boolean, Column, String

from jobroll_admin.db.tables.base import LongText, Millis, Name, required, serial, table

Digest = String(64)

users = table(
    "users",
    serial(),
    required("name", Name),
    # A hash of the name without its letter case, so that `Ada` and `ada` are one user.
    required("name_key", Digest, unique=True),
    Column("password_hash", Name),
    # A hash of the OpenID provider's issuer and its id for this person.
    Column("oidc_key", Digest, unique=True),
    # Whether the setting `oidc_roles` decides this user's rights at each sign-in.
    required("follows_rules", Boolean),
    required("is_admin", Boolean),
    # A role for each app, as JSON.
    required("grants", LongText),
    required("created_at", Millis),
    Column("signed_in_at", Millis),
    Column("signed_in_from", Name),
)

sessions = table(
    "sessions",
    required("digest", Digest, primary_key=True),
    required("user_id", BigInteger, index=True),
    required("expires_at", Millis, index=True),
)

api_tokens = table(
    "api_tokens",
    serial(),
    required("digest", Digest, unique=True),
    required("name", Name),
    # Its last characters, to recognize it by.
    required("hint", String(8)),
    # Empty for a token that was made with the provisioning token, which is no user's.
    Column("user_id", BigInteger, index=True),
    required("is_admin", Boolean),
    required("grants", LongText),
    required("created_at", Millis),
    Column("expires_at", Millis),
    Column("used_at", Millis),
)

sign_in_failures = table(
    "sign_in_failures",
    serial(),
    required("at", Millis, index=True),
    required("name_key", Digest, index=True),
    required("origin", Name, index=True),
)
