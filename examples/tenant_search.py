"""Searches each tenant's own documents by meaning, while documents come and go.

python -m examples.tenant_search add acme docs/*.md
python -m examples.tenant_search ask acme "How do I remove it?"
python -m examples.tenant_search forget acme docs/install.md
"""

import re
from pathlib import Path
from uuid import UUID, uuid4

import typer

import pgsieve
from examples.program import Uri, run
from examples.text_model import DIMENSIONS, embed

app = typer.Typer(help=__doc__)


def paragraphs(file: Path) -> list[str]:
    parts = re.split(r"\n\s*\n", file.read_text("utf-8-sig"))
    return [" ".join(part.split()) for part in parts if part.strip()]


@app.command()
def add(tenant: str, files: list[Path], uri: Uri = None) -> None:
    """Stores each file's paragraphs, in place of those that it had before."""
    with pgsieve.connect(uri) as db:
        passages = db.create_table(
            "example_passages",
            pgsieve.Vectors(DIMENSIONS, "cosine"),
            key=UUID,
            columns={"tenant": str, "document": str, "text": str},
            exist_ok=True,
        )
        # With this the planner can read all of a small tenant's rows, where that is cheaper.
        db.connection.execute(
            "CREATE INDEX IF NOT EXISTS example_tenants ON example_passages (tenant, document)"
        )
        for file in files:
            texts, origin = paragraphs(file), {"tenant": tenant, "document": file.resolve()}
            vectors = embed(texts)
            with db.connection.transaction():
                passages.delete(where=origin)
                passages.add([uuid4() for _ in texts], vectors, text=texts, **origin)


@app.command()
def forget(tenant: str, files: list[Path], uri: Uri = None) -> None:
    """Deletes the files' paragraphs."""
    where = {"tenant": tenant, "document": [file.resolve() for file in files]}
    with pgsieve.connect(uri) as db:
        print(f"deleted {db.table('example_passages').delete(where=where)} paragraphs")


@app.command()
def ask(tenant: str, question: str, count: int = 3, uri: Uri = None) -> None:
    """Prints the tenant's nearest paragraphs, each after its similarity and its file."""
    with pgsieve.connect(uri) as db:
        hits = db.table("example_passages").nearest(
            embed([question]), count, where={"tenant": tenant}, columns=["document", "text"]
        )
    for hit in hits:
        print(f"{1 - hit['distance']:.2f} {Path(hit['document']).name}: {hit['text']}")


if __name__ == "__main__":
    run(app)
