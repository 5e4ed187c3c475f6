-- Content: the acknowledgements of a breach that came after the first.
ALTER TABLE deadlines ADD COLUMN later_accounts BLOB;
