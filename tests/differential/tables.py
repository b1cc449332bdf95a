"""The input tables. Their columns have different names, apart from the keys `k` and `g`, so that joins need no prefix.

No array is NULL or holds a NULL, because BigQuery cannot store either. The grammar makes those in expressions.
"""

DATASET = "lab"

Column = tuple[str, list[str]]


def column(kind: str, values: str) -> Column:
    """Values are SQL, with a semicolon between them. Each is cast to the column's type."""
    return kind, [value.strip() for value in values.split(";")]


def parameters(*entries: tuple[str, str | int | float | None]) -> str:
    """Keys and values as an analytics export has them, with one field for each type of value."""
    structs = []
    for key, value in entries:
        fields = [
            f"CAST({repr(value) if isinstance(value, held) else 'NULL'} AS {kind}) AS {name}_value"
            for held, kind, name in [(str, "STRING", "string"), (int, "INT64", "int"), (float, "FLOAT64", "double")]
        ]
        structs.append(f"STRUCT('{key}' AS key, STRUCT({', '.join(fields)}) AS value)")
    return f"[{', '.join(structs)}]"


DOCUMENTS = [
    '{"a": 1, "b": "x", "c": [1, 2, 3], "o": {"p": true, "q": "deep"}}',
    '{"a": -2.5, "b": "", "c": [], "o": {}}',
    '{"a": "12", "b": null, "c": ["u", "v"], "two words": 7}',
    None,
    '{"b": "é 日本", "c": [{"p": 1}, {"p": 2, "q": "z"}], "a": true}',
    '[10, "ten", false, [1]]',
    "{}",
    '"text"',
    "42",
    "null",
    '{"o": {"q": "true", "p": 0}, "c": [1, null], "a": null}',
    '{"a": 9007199254740993, "b": "1.5", "c": "none", "o": [4]}',
]

FACTS: dict[str, Column] = {
    "id": column("INT64", "1; 2; 3; 4; 5; 6; 7; 8; 9; 10; 11; 12"),
    "k": column("INT64", "1; 1; 2; NULL; 3; 2; 1; 5; NULL; 3; 2; 1"),
    "g": column("STRING", "'a'; 'b'; 'a'; 'c'; NULL; 'b'; 'a'; 'c'; NULL; 'b'; 'a'; 'B'"),
    "i": column("INT64", "0; 1; -1; 7; NULL; -7; 12; 100; 7; 2; NULL; -250"),
    "j": column("INT64", "3; NULL; 2; 0; 1; -2; 3; 5; -3; 2; NULL; 4"),
    "big": column(
        "INT64",
        """9223372036854775807; -9223372036854775807; 2147483648; NULL; 0; 9007199254740993; -2147483649; 1;
        4294967296; -1; 1700000000; 3037000500""",
    ),
    # Sums of these are exact in any order.
    "f": column("FLOAT64", "0.5; -0.5; 2.5; NULL; 0.0; 1.5; -3.75; 100.0; 1.5; 0.125; 1234.5; NULL"),
    "w": column("FLOAT64", "'nan'; 'inf'; '-inf'; 0.1; NULL; 1e20; -1e-7; 0.0; 'nan'; 3.0; 123456.789; -2.5"),
    "n": column(
        "NUMERIC",
        "'1.5'; '-2.5'; '0'; '19.99'; '0.000000001'; NULL; '1000000.123456789'; '3'; '-0.125'; NULL; '19.99'; '2.345'",
    ),
    "s": column(
        "STRING",
        """'apple'; ''; ' two  words '; 'Éclair'; NULL; 'a,b,,c'; '日本語'; 'Banana_50%'; 'x-12-y-345'; 'apple';
        "it's 🙂"; 'https://shop.example/a/b?q=1'""",
    ),
    "u": column("STRING", "'p'; 'a'; ' '; NULL; 'b'; ','; '本'; 'an'; '-'; ''; 'A'; '/'"),
    "txt": column(
        "STRING",
        """'12'; '-7'; '1.5'; 'abc'; ''; NULL; 'true'; '2024-02-29'; '2023-11-05 01:30:00'; '08:15:30'; '1e3';
        '2024-03-10T12:00:00+02:00'""",
    ),
    "y": column(
        "BYTES", r"b'abc'; b''; NULL; b'\x00\x01'; b'\xff\xfe'; b'a b'; b'\xc3\xa9'; b'abc'; b'Z'; NULL; b'0'; b'b'"
    ),
    "p": column("BOOL", "TRUE; FALSE; NULL; TRUE; TRUE; FALSE; NULL; FALSE; TRUE; TRUE; FALSE; TRUE"),
    "d": column(
        "DATE",
        """'2024-02-29'; '2023-12-31'; '2024-01-01'; NULL; '2021-01-03'; '2024-03-10'; '1969-12-31'; '2024-01-31';
        '2020-12-28'; '2024-02-29'; '2000-06-15'; '2024-12-30'""",
    ),
    "dt": column(
        "DATETIME",
        """'2024-02-29 23:59:59.999999'; '2024-01-01 00:00:00'; NULL; '2024-03-10 02:30:00'; '2024-11-03 01:30:00';
        '2021-01-03 12:00:00'; '1969-12-31 23:59:59.5'; '2024-01-31 08:05:09.120'; '2023-07-04 18:45:00'; NULL;
        '2024-03-31 03:00:00'; '2024-12-30 00:00:01'""",
    ),
    "tm": column(
        "TIME",
        """'00:00:00'; '23:59:59.999999'; '12:00:00'; '08:05:09.120'; NULL; '00:30:00'; '13:07:00'; '12:00:00'; NULL;
        '18:45:59.5'; '01:02:03'; '11:59:59'""",
    ),
    # New York's clocks changed on 10 March and 3 November 2024, and Berlin's on 31 March and 27 October.
    "ts": column(
        "TIMESTAMP",
        """'2024-03-10 06:59:59+00'; '2024-03-10 07:00:00+00'; '2024-11-03 05:30:00+00'; '2024-11-03 06:30:00+00'; NULL;
        '2024-03-31 01:00:00+00'; '2024-10-27 00:59:59.999999+00'; '1969-12-31 23:59:59.5+00'; '2024-01-01 00:00:00+00';
        '2023-12-31 23:30:00.123+00'; NULL; '2024-02-29 12:34:56.789012+00'""",
    ),
    "js": ("STRING", [f"'{text}'" if text else "NULL" for text in DOCUMENTS]),
    "doc": ("JSON", [f"JSON '{text}'" if text else "NULL" for text in DOCUMENTS[3:] + DOCUMENTS[:3]]),
    "xs": column(
        "ARRAY<INT64>", "[1, 2, 3]; []; [7]; [3, 1, 3, 2]; [0, -1]; []; [5, 5]; [12, 2]; [9, 8, 7]; [2]; [1]; [4, 0]"
    ),
    "tags": column(
        "ARRAY<STRING>",
        "['a', 'b']; ['']; []; ['é', 'Z', 'a']; ['b', 'b']; ['x y']; []; ['fig']; ['c', 'a']; ['a']; ['p', '']; ['B']",
    ),
    "st": column(
        "STRUCT<a INT64, b STRING>",
        """(1, 'a'); (2, 'b'); NULL; (NULL, 'c'); (1, 'a'); (7, CAST(NULL AS STRING)); (0, ''); (3, 'apple');
        (NULL, CAST(NULL AS STRING)); (2, 'a'); NULL; (-1, 'é')""",
    ),
    "params": (
        "ARRAY<STRUCT<key STRING, value STRUCT<string_value STRING, int_value INT64, double_value FLOAT64>>>",
        [
            parameters(("page", "/home"), ("session", 11)),
            parameters(("session", 11), ("amount", 2.5), ("page", "/cart")),
            "[]",
            parameters(("page", None)),
            parameters(("session", 12)),
            parameters(("amount", 4), ("page", "")),
            parameters(("source", "mail"), ("session", 13), ("page", "/home")),
            "[]",
            parameters(("amount", -0.25)),
            parameters(("session", "14"), ("source", "ads")),
            parameters(("page", "/é"), ("amount", 10.0)),
            parameters(("source", None), ("session", 12)),
        ],
    ),
}

ITEMS: dict[str, Column] = {
    "item": column("INT64", "1; 2; 3; 4; 5; 6; 7"),
    "k": column("INT64", "1; 1; 2; 4; NULL; 3; 2"),
    "g": column("STRING", "'a'; 'b'; 'a'; 'd'; 'c'; NULL; 'a'"),
    "qty": column("INT64", "2; 7; NULL; 1; 0; 12; 2"),
    "price": column("NUMERIC", "'1.25'; '19.99'; '3'; NULL; '0.1'; '250'; '7.333'"),
    "label": column("STRING", "'apple'; 'pear'; NULL; ''; 'Fig'; 'apple'; 'kiwi'"),
    "sold": column("DATE", "'2024-02-29'; '2024-01-01'; '2023-06-30'; NULL; '2024-01-01'; '2024-03-11'; '2022-10-09'"),
}

KINDS: dict[str, Column] = {
    "k": column("INT64", "1; 2; 4; 6; NULL"),
    "name": column("STRING", "'one'; 'two'; NULL; 'six'; 'none'"),
    "weight": column("FLOAT64", "0.25; NULL; 4.0; -1.5; 2.0"),
}


def select(columns: dict[str, Column]) -> str:
    cells = [[f"CAST({value} AS {kind}) AS {name}" for value in values] for name, (kind, values) in columns.items()]
    return "\nUNION ALL ".join(f"SELECT {', '.join(row)}" for row in zip(*cells, strict=True))


TABLES = {"facts": select(FACTS), "items": select(ITEMS), "kinds": select(KINDS)}
