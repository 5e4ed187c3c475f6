CREATE TABLE memory_words (
    tenant   TEXT NOT NULL,
    position BIGINT NOT NULL,
    words    TSVECTOR NOT NULL
);
CREATE INDEX memory_words_by_position ON memory_words (position);
CREATE INDEX memory_words_search ON memory_words USING gin (words) WITH (fastupdate = off);
ALTER TABLE memory_words ALTER words SET STATISTICS 0;
