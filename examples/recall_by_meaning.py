"""Finds a memory that shares no word with the query, with a small embedding model.

    pip install -r requirements-models.txt
    python examples/recall_by_meaning.py [DATABASE]

The first run downloads the model (90 MB) from Hugging Face. It runs on the CPU.
"""

import asyncio
import sys
import tempfile
from collections.abc import Callable

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

from casework import App

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256

SUBJECT = "customer:42"
FACTS = [
    "Pays invoices by bank transfer",
    "Allergic to peanuts and shellfish",
    "Prefers window seats on long flights",
    "Has two dogs and one cat",
    "Speaks Portuguese at home",
]
QUERIES = ["Which foods must we avoid?", "Any pets?"]


def load_model() -> Callable[[str], numpy.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def embed(text: str) -> numpy.ndarray:
        tokens = tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS))
        inputs = {
            "input_ids": [tokens.ids],
            "attention_mask": [tokens.attention_mask],
            "token_type_ids": [tokens.type_ids],
        }
        [[vectors]] = model.run(["last_hidden_state"], inputs)
        return vectors.mean(axis=0)  # of the tokens' vectors

    return embed


async def main(db: str) -> None:
    async with App(db, embed=load_model()) as app:
        for number, fact in enumerate(FACTS):
            await app.memory.remember(fact, subject=SUBJECT, purpose="service", id=f"fact-{number}")
        for query in QUERIES:
            print(query)
            for how, by_meaning in (("words", False), ("meaning", True)):
                best = await app.memory.recall(SUBJECT, query=query, by_meaning=by_meaning, limit=1)
                print(f"  by {how}: {best[0].content if best else 'nothing'}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else f"{folder}/casework.db"))
