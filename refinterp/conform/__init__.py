"""Validates an importer with no model from the user: small cases per operator, each judged as `check` would."""
