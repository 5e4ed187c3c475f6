-- A published table refuses updates and deletes unless its rows can be told apart.
ALTER TABLE casework_format REPLICA IDENTITY FULL;
ALTER TABLE casework_seal REPLICA IDENTITY FULL;
ALTER TABLE casework_home REPLICA IDENTITY FULL;
ALTER TABLE casework_anchor REPLICA IDENTITY FULL;
ALTER TABLE casework_keys REPLICA IDENTITY FULL;
-- A key, since with the whole row for its identity, erasing words would write them to the log.
ALTER TABLE memory_words ADD COLUMN part SERIAL PRIMARY KEY;
