CREATE VIRTUAL TABLE memory_words USING fts5(tenant UNINDEXED, words, detail = none, columnsize = 0);
