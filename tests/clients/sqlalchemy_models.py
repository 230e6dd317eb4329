from sqlalchemy import BigInteger, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "shop_order"
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True, server_default=text("snowflake_next()"))
    number: Mapped[int] = mapped_column(BigInteger, server_default=text("segment_next('orders'::text)"))
