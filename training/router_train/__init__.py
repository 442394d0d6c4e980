"""Train routers and export them as bundles."""
