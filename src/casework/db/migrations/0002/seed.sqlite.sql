INSERT INTO casework_seed (seed) VALUES (lower(hex(randomblob(32))));
