"""Settings for Django's own test suite. The server's address comes from the environment."""

DATABASES = {alias: {"ENGINE": "django.db.backends.postgresql", "NAME": alias} for alias in ("default", "other")}
SECRET_KEY = "not secret"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_TZ = False
TEST_RUNNER = "django_runner.Runner"
