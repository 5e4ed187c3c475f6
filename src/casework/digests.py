"""Digests under a tenant's secret, for names that must be recognised after they are erased."""

import hmac

from casework import codec
from casework.db import Transaction


def keyed(secret: str, *parts: object) -> str:
    return hmac.new(secret.encode(), codec.dump(parts), "sha256").hexdigest()[:32]


def stored_secret(tx: Transaction, tenant: str) -> str | None:
    found = tx.one("SELECT secret FROM tenant_secrets WHERE tenant = ?", tenant)
    return found[0] if found else None


def secret_of(tx: Transaction, tenant: str) -> str:
    if found := stored_secret(tx, tenant):
        return found
    secret = keyed(tx.all("SELECT seed FROM casework_seed")[0][0], tenant)
    sql = "INSERT INTO tenant_secrets (tenant, secret) VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, tenant, secret)
    return secret
