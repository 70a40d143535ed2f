"""The tables and searches of the frameworks that store embeddings in PostgreSQL.

Each was taken from the log of a server that the named release ran against. Only white space and
the spelling of names differ. Supabase's functions have the shapes that its guides to semantic and
hybrid search show. tests/frameworks and bench/frameworks.py run them.

A framework's table is filled from a table source (id, tenant, v), and keeps the number of the row
in its first selected column. The metadata holds the tenant, as text, and one of ten years.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

import psycopg

type Connection = psycopg.Connection[tuple[Any, ...]]

SINCE = 2022  # four years of the ten
SIMILARITY = 0.5

_ROWS = """(SELECT id, v, lpad(to_hex(id), 32, '0')::uuid AS uuid, 'passage w' || id AS body,
                   tenant::text, 2016 + id % 10 AS year FROM source) rows"""
_METADATA = "jsonb_build_object('tenant', tenant, 'year', year)"
_COLLECTION = UUID(int=1)


class Question(NamedTuple):
    vector: list[float]
    tenant: str
    other_tenant: str

    @property
    def text(self) -> str:
        return json.dumps(self.vector, separators=(",", ":"))


class Request(NamedTuple):
    sql: str
    parameters: Sequence[object] = ()


@dataclass(frozen=True)
class Framework:
    name: str
    release: str
    schema: str  # with {width} for the dimensions
    row: str  # selected from _ROWS
    table: str
    key: str  # the searched column and its operator class
    filter_columns: str  # those that serve its searches
    searches: Callable[[Question], dict[str, Request]]
    prepare: bool | None = None  # None is psycopg's own choice: from the sixth time on
    settings: dict[str, object] = field(default_factory=dict)

    def create(self, db: Connection, width: int) -> None:
        db.execute(self.schema.replace("{width}", str(width)))
        db.execute(f"INSERT INTO {self.table} SELECT {self.row} FROM {_ROWS}")

    def ask(self, db: Connection, request: Request) -> list[int]:
        """The numbers of the rows that it finds."""
        rows = psycopg.RawCursor(db).execute(*request, prepare=self.prepare)
        return [int(row[0]) for row in rows]


def _pgvector_searches(ask: Question) -> dict[str, Request]:
    rows, collections = "langchain_pg_embedding", "langchain_pg_collection"

    def search(condition: str = "", *values: object) -> Request:
        return Request(
            f"""SELECT {rows}.id, {rows}.collection_id, {rows}.embedding, {rows}.document,
                       {rows}.cmetadata, {rows}.embedding <=> $1 AS distance
                FROM {rows} JOIN {collections} ON {rows}.collection_id = {collections}.uuid
                WHERE {rows}.collection_id = $2::UUID {condition}
                ORDER BY distance ASC LIMIT ${len(values) + 3}::INTEGER""",
            [ask.text, _COLLECTION, *values, 10],
        )

    match = (
        f"AND jsonb_path_match({rows}.cmetadata, CAST($3 AS JSONPATH), CAST($4::JSONB AS JSONB))"
    )
    among = f"AND ({rows}.cmetadata ->> $3::TEXT) IN ($4::VARCHAR, $5::VARCHAR)"
    return {
        "no filter": search(),
        "tenant": search(match, '($."tenant" == $"value")', json.dumps({"value": ask.tenant})),
        "two tenants": search(among, "tenant", ask.tenant, ask.other_tenant),
        "years": search(match, '($."year" >= $"value")', json.dumps({"value": SINCE})),
    }


LANGCHAIN_PGVECTOR = Framework(
    "LangChain PGVector",
    "langchain-postgres 0.0.19",
    f"""CREATE TABLE langchain_pg_collection (
            uuid UUID PRIMARY KEY, name VARCHAR NOT NULL UNIQUE, cmetadata JSON);
        CREATE TABLE langchain_pg_embedding (
            id VARCHAR PRIMARY KEY,
            collection_id UUID REFERENCES langchain_pg_collection ON DELETE CASCADE,
            embedding VECTOR({{width}}), document VARCHAR, cmetadata JSONB);
        CREATE INDEX ON langchain_pg_embedding USING gin (cmetadata jsonb_path_ops);
        INSERT INTO langchain_pg_collection VALUES ('{_COLLECTION}', 'passages')""",
    f"id, '{_COLLECTION}', v, body, {_METADATA}",
    "langchain_pg_embedding",
    "embedding vector_cosine_ops",
    "collection_id, (cmetadata ->> 'tenant')",
    _pgvector_searches,
)


def _vector_store_searches(ask: Question) -> dict[str, Request]:
    def search(where: str = "", *values: object) -> Request:
        return Request(
            f"""SELECT langchain_id, content, embedding, tenant, langchain_metadata,
                       cosine_distance(embedding, $1) as distance
                FROM documents {where} ORDER BY embedding <=> $1 LIMIT ${len(values) + 2}""",
            [ask.text, *map(str, (*values, 10))],  # asyncpg lets the server choose the types
        )

    year = "(langchain_metadata->>'year')::INTEGER"
    return {
        "no filter": search(),
        "tenant": search("WHERE tenant = $2", ask.tenant),
        "two tenants": search("WHERE tenant = ANY($2)", f"{{{ask.tenant},{ask.other_tenant}}}"),
        "years": search(f"WHERE {year} >= $2", SINCE),
        "tenant and years": search(f"WHERE (tenant = $2 AND {year} >= $3)", ask.tenant, SINCE),
    }


LANGCHAIN_VECTOR_STORE = Framework(
    "LangChain PGVectorStore",
    "langchain-postgres 0.0.19",
    """CREATE TABLE documents (
           langchain_id UUID PRIMARY KEY, content TEXT NOT NULL, embedding vector({width}) NOT NULL,
           tenant TEXT, langchain_metadata JSON)""",
    "uuid, body, v, tenant, json_build_object('year', year)",
    "documents",
    "embedding vector_cosine_ops",
    "tenant, ((langchain_metadata ->> 'year')::integer)",
    _vector_store_searches,
    prepare=True,
)


def _llama_index_searches(ask: Question) -> dict[str, Request]:
    def search(where: str = "") -> Request:
        return Request(
            f"""SELECT id, node_id, text, metadata_, embedding <=> '{ask.text}' AS distance
                FROM data_llamaindex {where} ORDER BY distance asc LIMIT 10"""
        )

    tenant, years = "metadata_->>'tenant'", f"(metadata_->>'year')::float >= {SINCE:.1f}"
    return {
        "no filter": search(),
        "tenant": search(f"WHERE {tenant} = '{ask.tenant}'"),
        "two tenants": search(f"WHERE {tenant} IN ('{ask.tenant}', '{ask.other_tenant}')"),
        "years": search(f"WHERE {years}"),
        "tenant and years": search(f"WHERE {tenant} = '{ask.tenant}' AND {years}"),
    }


LLAMA_INDEX = Framework(
    "LlamaIndex",
    "llama-index-vector-stores-postgres 0.10.0",
    """CREATE TABLE data_llamaindex (
           id BIGSERIAL PRIMARY KEY, text VARCHAR NOT NULL, metadata_ JSON, node_id VARCHAR,
           embedding VECTOR({width}));
       CREATE INDEX ON data_llamaindex USING btree ((metadata_ ->> 'ref_doc_id'))""",
    f"id, body, {_METADATA}::json, uuid, v",
    "data_llamaindex",
    "embedding vector_cosine_ops",
    "(metadata_ ->> 'tenant'), ((metadata_ ->> 'year')::float)",
    _llama_index_searches,
    prepare=False,
    settings={"enable_bitmapscan": "off"},  # which it sets before each search, given hnsw_kwargs
)


def _haystack_searches(ask: Question) -> dict[str, Request]:
    def search(where: str = "", *values: object) -> Request:
        distance = f"embedding <=> '{ask.text}'"
        return Request(
            f"""SELECT *, 1 - ({distance}) AS score FROM haystack_documents {where}
                ORDER BY {distance} ASC LIMIT 10""",
            values,
        )

    tenant, year = "meta->>'tenant'", "(meta->>'year')::integer"
    return {
        "no filter": search(),
        "tenant": search(f"WHERE {tenant} = $1", ask.tenant),
        "two tenants": search(f"WHERE {tenant} = ANY($1)", [[ask.tenant, ask.other_tenant]]),
        "years": search(f"WHERE {year} >= $1", SINCE),
        "tenant and years": search(f"WHERE ({tenant} = $1 AND {year} >= $2)", ask.tenant, SINCE),
    }


HAYSTACK = Framework(
    "Haystack",
    "pgvector-haystack 8.1.2",
    """CREATE TABLE haystack_documents (
           id VARCHAR(128) PRIMARY KEY, embedding vector({width}), content TEXT, blob_data BYTEA,
           blob_meta JSONB, blob_mime_type VARCHAR(255), meta JSONB);
       CREATE INDEX ON haystack_documents USING GIN (to_tsvector('english', content))""",
    f"id, v, body, NULL, NULL, NULL, {_METADATA}",
    "haystack_documents",
    "embedding vector_cosine_ops",
    "(meta ->> 'tenant'), ((meta ->> 'year')::integer)",
    _haystack_searches,
    prepare=False,  # the vector is in the text, so no statement recurs
)


def _mem0_searches(ask: Question) -> dict[str, Request]:
    """Memory.search insists on a user, and takes at least 60 rows to rank them again."""

    def search(condition: str, *values: object) -> Request:
        return Request(
            f"""SELECT id, vector <=> $1::vector AS distance, payload FROM mem0
                WHERE {condition} ORDER BY distance LIMIT ${len(values) + 2}""",
            [ask.vector, *values, 60],
        )

    both = "payload->>$2 = $3 AND (payload->>$4)::numeric >= $5"
    return {
        "tenant": search("payload->>$2 = $3", "user_id", ask.tenant),
        "tenant and years": search(both, "user_id", ask.tenant, "year", float(SINCE)),
    }


MEM0 = Framework(
    "mem0",
    "mem0ai 2.2.1",
    """CREATE TABLE mem0 (id UUID PRIMARY KEY, vector vector({width}), payload JSONB);
       CREATE INDEX ON mem0 USING gin (to_tsvector('simple', payload->>'text_lemmatized'))""",
    "uuid, v, jsonb_build_object('user_id', tenant, 'year', year, 'text_lemmatized', body)",
    "mem0",
    "vector vector_cosine_ops",
    "(payload ->> 'user_id')",
    _mem0_searches,
)


def _match_searches(ask: Question) -> dict[str, Request]:
    call = "SELECT * FROM match_documents($1, $2, 10{})"
    return {
        "threshold": Request(call.format(""), [ask.text, SIMILARITY]),
        "threshold and tenant": Request(call.format(", $3"), [ask.text, SIMILARITY, ask.tenant]),
    }


SUPABASE_MATCH = Framework(
    "Supabase match_documents",
    "its guide at commit 024a9f0",
    """CREATE TABLE documents (
           id bigint PRIMARY KEY, content text, category text, embedding vector({width}));
       CREATE FUNCTION match_documents(wanted vector, similarity float8, most int)
       RETURNS SETOF documents LANGUAGE sql AS $$
           SELECT * FROM documents WHERE embedding <=> wanted < 1 - similarity
           ORDER BY embedding <=> wanted LIMIT least(most, 200) $$;
       CREATE FUNCTION match_documents(wanted vector, similarity float8, most int, kind text)
       RETURNS SETOF documents LANGUAGE sql AS $$
           SELECT * FROM documents WHERE category = kind AND embedding <=> wanted < 1 - similarity
           ORDER BY embedding <=> wanted LIMIT least(most, 200) $$""",
    "id, body, tenant, v",
    "documents",
    "embedding vector_cosine_ops",
    "category",
    _match_searches,
)

SUPABASE_HYBRID = Framework(
    "Supabase hybrid search",
    "its guide at commit 06398bd",
    """CREATE TABLE documents (
           id bigint PRIMARY KEY, content text, embedding vector({width}),
           words tsvector GENERATED ALWAYS AS (to_tsvector('english', content)) STORED);
       CREATE INDEX ON documents USING gin (words);
       CREATE FUNCTION hybrid_search(phrase text, wanted vector, most int)
       RETURNS SETOF documents LANGUAGE sql AS $$
           WITH by_words AS (
               SELECT id, row_number() OVER (
                   ORDER BY ts_rank_cd(words, websearch_to_tsquery(phrase)) DESC) AS place
               FROM documents WHERE words @@ websearch_to_tsquery(phrase)
               ORDER BY place LIMIT 2 * least(most, 30)
           ), by_meaning AS (
               SELECT id, row_number() OVER (ORDER BY embedding <#> wanted) AS place
               FROM documents ORDER BY place LIMIT 2 * least(most, 30))
           SELECT documents.* FROM by_words w FULL JOIN by_meaning m ON w.id = m.id
           JOIN documents ON documents.id = coalesce(w.id, m.id)
           ORDER BY coalesce(1.0 / (50 + w.place), 0) + coalesce(1.0 / (50 + m.place), 0) DESC
           LIMIT least(most, 30) $$""",
    "id, body, v",
    "documents",
    "embedding vector_ip_ops",
    "",
    lambda ask: {"no filter": Request("SELECT * FROM hybrid_search($1, $2, 10)", ["w7", ask.text])},
)

FRAMEWORKS = [
    LANGCHAIN_PGVECTOR,
    LANGCHAIN_VECTOR_STORE,
    LLAMA_INDEX,
    HAYSTACK,
    MEM0,
    SUPABASE_MATCH,
    SUPABASE_HYBRID,
]
