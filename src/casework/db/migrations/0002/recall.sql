-- What cut a memory's words to their stems in memory_words: a language and a library's version.
ALTER TABLE memories ADD COLUMN stemmer TEXT;
CREATE INDEX memories_by_stemmer ON memories (tenant, subject, stemmer) WHERE stemmer IS NOT NULL;

-- Embeddings with the same random label are known to come from one model.
ALTER TABLE memory_versions ADD COLUMN embedder TEXT;
-- Content: the text behind the embedding, where that is only a part of the memory.
ALTER TABLE memory_versions ADD COLUMN embedded BLOB;
