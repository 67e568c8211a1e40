"""How each family of SQL engines writes names, text and numbers."""

import functools
import math
from fractions import Fraction
from typing import ClassVar

from incdt_schemas.columns.derived.keys import KEY_BITS, KEY_DIGITS
from incdt_schemas.errors import InputError, quoted


def refusal(reason: str) -> InputError:
    return InputError(f"This model cannot be written as SQL: {reason}. Use --format onnx or `incdt predict`.")


class Ansi:
    """Standard SQL, within what DuckDB and PostgreSQL both run. Without derived features, SQLite does too."""

    name: ClassVar[str] = "ansi"
    double: ClassVar[str] = "DOUBLE PRECISION"
    string: ClassVar[str] = "VARCHAR"
    has_md5: ClassVar[bool] = True
    has_words: ClassVar[bool] = True
    most_characters: ClassVar[int] = 100_000_000
    most_view_characters: ClassVar[float] = math.inf
    # Ends a subquery that must be worked out once, and not copied into each expression that reads it.
    fence: ClassVar[str] = f"\nLIMIT {2**62 - 1} OFFSET 0"
    note: ClassVar[str] = "x > 3 is written as -x < -3, because some databases sort NaN above every number."

    def interpreted(self, expression: str) -> str:
        """The same value, kept from PostgreSQL's JIT, which would spend minutes on a long expression.

        PostgreSQL never compiles a list of VALUES that has several rows, and prepares one with a subquery only once.
        """
        rows = f"(CASE WHEN 1 IN (SELECT 1) THEN {expression} END), (NULL)"
        comment = "-- As VALUES, this is kept from PostgreSQL's JIT compiler."
        return f"(WITH v (x) AS ({comment}\n  VALUES {rows}) SELECT x FROM v WHERE x IS NOT NULL)"

    def identifier(self, name: str) -> str:
        if not name:
            raise refusal("a column's name is empty")
        return '"' + _without_nul(name).replace('"', '""') + '"'

    def name_as_compared(self, name: str) -> str:
        """Names for which this is equal are one name to the engine."""
        return name.lower()

    def text(self, text: str) -> str:
        return "'" + _without_nul(text).replace("'", "''") + "'"

    def real(self, number: float) -> str:
        """A finite number, with the exponent that makes engines read it as a float64."""
        text = repr(float(number) + 0.0).removesuffix(".0")
        return text.upper() if "e" in text else f"{text}E0"

    def threshold(self, number: float) -> str:
        """SQLite can misread a decimal that lies almost midway between two floats, so that one gets more digits."""
        is_near_midway = abs(Fraction(repr(number)) - Fraction(number)) > 0.49 * math.ulp(number)
        return f"{number:.18E}" if is_near_midway else self.real(number)

    def number(self, column: str) -> str:
        """The column as a float64 that `<` and `<=` hold false or unknown where it is NaN."""
        return f"CAST({column} AS {self.double})"

    def above(self, column: str, bound: float, *, or_equal: bool = False) -> str:
        return f"-{self.number(column)} {'<=' if or_equal else '<'} {self.threshold(-bound)}"

    def moment(self, column: str) -> str:
        """The column as a timestamp that compares with text."""
        return column

    def seconds(self, column: str) -> str:
        """A date or a timestamp as a float64 of whole seconds since 1970 in UTC, in any session's time zone."""
        return f"CAST(FLOOR(EXTRACT(EPOCH FROM {column})) AS {self.double})"

    def md5(self, text: str) -> str:
        return f"MD5({text})"

    def key(self, digest: str) -> str:
        """The first hexadecimal digits of a hash as a BIGINT, for which engines share no function."""
        digits = (f"STRPOS('123456789abcdef', SUBSTR({digest}, {1 + at}, 1))" for at in range(KEY_DIGITS))
        return functools.reduce(lambda total, digit: f"({total} * 16 + {digit})", digits, "CAST(0 AS BIGINT)")

    def items(self, listed: str, name: str) -> str:
        """What to select from, for a row with each of the items between commas."""
        return f"(SELECT UNNEST(STRING_TO_ARRAY('{listed}', ',')) AS {name}) AS items"

    def field(self, item: str, place: int) -> str:
        """Of those between colons."""
        return f"SPLIT_PART({item}, ':', {1 + place})"


class SqLite(Ansi):
    name = "sqlite"
    has_md5 = has_words = False

    def seconds(self, column: str) -> str:
        # Without the fraction, which it would round.
        return f"CAST(STRFTIME('%s', SUBSTR({column}, 1, 19)) AS {self.double})"


class _WithoutNan(Ansi):
    """For a dialect whose `number` is never greater than a bound where the column is NaN."""

    note = ""

    def above(self, column: str, bound: float, *, or_equal: bool = False) -> str:
        return f"{self.number(column)} {'>=' if or_equal else '>'} {self.threshold(bound)}"

    def threshold(self, number: float) -> str:
        return self.real(number)


class PostgreSql(_WithoutNan):
    name = "postgresql"

    def name_as_compared(self, name: str) -> str:
        return name.encode()[:63].decode(errors="ignore")

    def text(self, text: str) -> str:
        # An E string means the same under either setting of standard_conforming_strings.
        return "E" + super().text(text.replace("\\", "\\\\")) if "\\" in text else super().text(text)

    def number(self, column: str) -> str:
        return f"NULLIF({column}::float8, 'NaN')"

    def key(self, digest: str) -> str:
        return f"('x' || SUBSTR({digest}, 1, {KEY_DIGITS}))::bit({KEY_BITS})::bigint"


class Spark(_WithoutNan):
    name = "spark"
    fence = ""
    double = "DOUBLE"
    string = "STRING"
    has_words = False

    def interpreted(self, expression: str) -> str:
        return expression

    def identifier(self, name: str) -> str:
        if not name or "${" in name:
            raise refusal(f"Spark cannot take {quoted(name)} as a name")
        return "`" + name.replace("`", "``") + "`"

    def text(self, text: str) -> str:
        # Spark substitutes ${variables} before it parses, even inside quotes.
        return _with_backslashes(text, "'").replace("${", "\\u0024{")

    def number(self, column: str) -> str:
        return f"nanvl(double({column}), NULL)"

    def seconds(self, column: str) -> str:
        # A cast of a date, or of a timestamp with no zone, would take the session's.
        in_utc = f"timestamp(concat(string(CAST({column} AS TIMESTAMP_NTZ)), 'Z'))"
        return f"double(unix_seconds(IF(typeof({column}) = 'timestamp', timestamp({column}), {in_utc})))"

    def key(self, digest: str) -> str:
        return f"bigint(conv(substr({digest}, 1, {KEY_DIGITS}), 16, 10))"

    def items(self, listed: str, name: str) -> str:
        return f"(SELECT explode(split('{listed}', ',')) AS {name}) AS items"


class BigQuery(_WithoutNan):
    name = "bigquery"
    fence = ""
    double = "FLOAT64"
    string = "STRING"
    has_words = False
    most_characters = 1_024_000
    most_view_characters = 256_000

    def interpreted(self, expression: str) -> str:
        return expression

    def identifier(self, name: str) -> str:
        if not name or set(name) & set('!"$()*,./;?@[\\]^`{}~'):
            raise refusal(f"BigQuery does not allow the name {quoted(name)}")
        return _with_backslashes(name, "`")

    def text(self, text: str) -> str:
        return _with_backslashes(text, "'")

    def moment(self, column: str) -> str:
        # A DATETIME does not compare with text that has a time zone.
        return f"TIMESTAMP({column})"

    def seconds(self, column: str) -> str:
        return f"FLOOR(UNIX_MICROS({self.moment(column)}) / 1E6)"

    def md5(self, text: str) -> str:
        return f"TO_HEX(MD5({text}))"

    def key(self, digest: str) -> str:
        return f"CAST(CONCAT('0x', SUBSTR({digest}, 1, {KEY_DIGITS})) AS INT64)"

    def items(self, listed: str, name: str) -> str:
        return f"UNNEST(SPLIT('{listed}', ',')) AS {name}"

    def field(self, item: str, place: int) -> str:
        return f"SPLIT({item}, ':')[OFFSET({place})]"


DIALECTS: dict[str, Ansi] = {dialect.name: dialect for dialect in (Ansi(), BigQuery(), PostgreSql(), Spark(), SqLite())}


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise refusal(f"{quoted(text)} holds a NUL character")
    return text


def _with_backslashes(text: str, quote: str) -> str:
    escapes = {code: f"\\u{code:04x}" for code in range(32)} | {ord("\\"): "\\\\", ord(quote): f"\\{quote}"}
    return quote + text.translate(escapes) + quote
