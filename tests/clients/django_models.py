from django.db import models
from django.db.models import Func, Value


class Order(models.Model):
    id = models.BigIntegerField(primary_key=True, db_default=Func(function="snowflake_next"))
    number = models.BigIntegerField(db_default=Func(Value("orders"), function="segment_next"))
